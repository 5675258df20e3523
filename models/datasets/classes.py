"""From a label as a user wrote it to a class of the profile."""

import re
from collections import defaultdict
from collections.abc import Iterable

from pixrinse.models.errors import CallerError

NUMBER = r"\s*(-?\d{1,9})(?:[.,]0+)?\s*"


def _plain(text: str) -> str:
    return " ".join(re.sub(r"[_,-]", " ", text).casefold().split())


class Classes:
    def __init__(self, names: list[list[str]]) -> None:
        self._count = len(names)
        self._numbered: dict[int, set[int]] = defaultdict(set)  # Classes that are named by a number, such as 007.
        self._shown: dict[str, set[int]] = defaultdict(set)
        self._other: dict[str, set[int]] = defaultdict(set)
        for index, (shown, *others) in enumerate(names):
            self._shown[_plain(shown)].add(index)
            if number := re.fullmatch(NUMBER, shown, re.ASCII):
                self._numbered[int(number[1])].add(index)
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
        if number := re.fullmatch(NUMBER, label, re.ASCII):
            index = int(number[1])
            return self._numbered.get(index) or ({index} if 0 <= index < self._count else set())
        return self._shown.get(_plain(label)) or self._other.get(_plain(label), set())

    def resolve(self, labels: Iterable[str]) -> dict[str, int]:
        found = {label: sorted(self.candidates(label)) for label in sorted(set(labels))}
        if unknown := [repr(label) for label, classes in found.items() if not classes]:
            raise CallerError(
                "unknown_labels",
                f"These labels name no class: {some(unknown)}. "
                f"Use an index from 0 to {self._count - 1}, a class name or a WordNet id.",
            )
        if ambiguous := [f"{label!r} may be {classes}" for label, classes in found.items() if len(classes) > 1]:
            raise CallerError("ambiguous_labels", f"{some(ambiguous)}. Use the index or the WordNet id.")
        return {label: classes[0] for label, classes in found.items()}


def some(items: list[str], limit: int = 20) -> str:
    more = f", and {len(items) - limit} more" if len(items) > limit else ""
    return ", ".join(item[:100] for item in items[:limit]) + more
