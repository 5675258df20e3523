"""From a label as a user wrote it to a class of the profile."""

import re
from collections import defaultdict
from collections.abc import Iterable

from pixrinse.models.errors import CallerError

NUMBER = re.compile(r"\s*(-?\d{1,9})(?:[.,]0+)?\s*", re.ASCII)
EXPONENT_FORM = re.compile(r"\d(\.\d+)?e\+?0?\d", re.ASCII | re.IGNORECASE)  # As numpy.savetxt writes it.
WORDNET_ID = re.compile(r"n\d{8}\b", re.ASCII)


def as_index(label: str) -> int | None:
    """The whole number that a label is, as spreadsheets write it."""
    if EXPONENT_FORM.fullmatch(label) and float(label).is_integer():
        return int(float(label))
    number = NUMBER.fullmatch(label)
    return int(number[1]) if number else None


def looks_like_label(text: str) -> bool:
    return as_index(text) is not None or bool(WORDNET_ID.match(text))


def _plain(text: str) -> str:
    return " ".join(re.sub(r"[_,-]", " ", text).casefold().split())


class Classes:
    """Finds a class by any of its names, or by its index."""

    def __init__(self, names: list[list[str]], first_index: int | None = None) -> None:
        self._count = len(names)
        self._first = first_index or 0
        self._numbered: dict[int, set[int]] = defaultdict(set)  # Classes that are named by a number, such as 007.
        self._shown: dict[str, set[int]] = defaultdict(set)
        self._other: dict[str, set[int]] = defaultdict(set)
        for index, (shown, *others) in enumerate(names):
            self._shown[_plain(shown)].add(index)
            number = as_index(shown)
            if number is not None:
                self._numbered[number].add(index)
            # Each other name; the whole list, with or without its last (the WordNet id); and that id with the name.
            joined = [
                [shown, *others],
                [shown, *others[:-1]],
                [*others[-1:], shown],
                [*others[-1:], shown, *others[:-1]],
            ]
            for name in [*others, *map(" ".join, joined)]:
                self._other[_plain(name)].add(index)

    def candidates(self, label: str) -> set[int]:
        """The name that /classify shows comes first, then the other names, then an index."""
        number = as_index(label)
        if number is None:
            return self._shown.get(_plain(label)) or self._other.get(_plain(label), set())
        index = number - self._first
        return self._numbered.get(number) or ({index} if 0 <= index < self._count else set())

    def in_same_order(self, names: list[str]) -> bool:
        """Whether a dataset's own list of classes is this one. A few may be spelt otherwise, but none may move."""
        if len(names) != self._count or self._numbered or self._first:
            return False
        known = {index: found for index, found in enumerate(map(self.candidates, names)) if found}
        return len(known) > 0.9 * self._count and all(index in found for index, found in known.items())

    def resolve(self, labels: Iterable[str], source: str = "the folders' names") -> dict[str, int]:
        found = {label: sorted(self.candidates(label)) for label in sorted(set(labels))}
        unknown = [label for label, classes in found.items() if not classes]
        if unknown:
            counts_from_one = not self._first and self._count in map(as_index, unknown)
            raise CallerError(
                "unknown_labels",
                f"In {source}, these labels name no class: {some(list(map(repr, unknown)))}. "
                f"Use an index from {self._first} to {self._count - 1 + self._first}, a class name or a WordNet id."
                + (" If the indices count from 1, set `first_index` to 1." if counts_from_one else ""),
            )
        ambiguous = [f"{label!r} may be {classes}" for label, classes in found.items() if len(classes) > 1]
        if ambiguous:
            raise CallerError("ambiguous_labels", f"{some(ambiguous)}. Use the index or the WordNet id.")
        return {label: classes[0] for label, classes in found.items()}


def some(items: list[str], limit: int = 20) -> str:
    more = f", and {len(items) - limit} more" if len(items) > limit else ""
    return ", ".join(item[:100] for item in items[:limit]) + more
