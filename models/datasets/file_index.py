"""Finds the image that a cell of a table names."""

import posixpath
from collections import defaultdict
from collections.abc import Collection

from pixrinse.models.datasets.splits import split_of_folders
from pixrinse.models.datasets.tables.table import IMAGE_NAME
from pixrinse.models.system.files import clean_path

MAX_DEPTH = 16


class FileIndex:
    """Finds files by whole or partial path; failing that, in any case and spacing, and without the extension."""

    def __init__(self, names: Collection[str]) -> None:
        self._names = set(names)
        self._by_base: dict[str, list[str]] = defaultdict(list)
        self._by_folder_and_base: dict[tuple[str, str], list[str]] = defaultdict(list)
        for name in names:
            base, folder = loose(posixpath.basename(name)), _last_folder(name)
            stem = posixpath.splitext(base)[0]
            for key in {base, stem, _unpadded(stem)}:
                self._by_base[key].append(name)
                self._by_folder_and_base[folder, key].append(name)

    def weight(self, cell: str) -> int:
        """How surely a cell names an image. Row numbers can look like the stems of files, so an extension counts."""
        if self._key(cell) not in self._by_base:
            return 0
        return 2 if IMAGE_NAME.fullmatch(cell) else 1

    def find(self, cell: str, folder: str) -> list[str]:
        """The images that the cell may name, from a table in `folder`."""
        path = clean_path(cell)
        beside = posixpath.normpath(posixpath.join(folder, path))
        if beside in self._names:
            return [beside]
        key = self._key(path)
        # Every class folder may have a 1.png, and weighing them all would be slow.
        found = self._by_folder_and_base.get((_last_folder(path), key)) or self._by_base.get(key, [])
        split = split_of_folders(path)
        if split:  # train/1.png is not test/1.png.
            found = [name for name in found if split_of_folders(name) in (None, split)]
        if len(found) < 2:
            return found
        likeness = {name: _likeness(path, name, folder) for name in found}
        best = max(likeness.values())
        return [name for name in found if likeness[name] == best]

    def _key(self, cell: str) -> str:
        base = loose(posixpath.basename(clean_path(cell))) if cell else ""
        return base if base in self._by_base else _unpadded(base)


def loose(text: str) -> str:
    return " ".join(text.casefold().split())


def _last_folder(path: str) -> str:
    return loose(posixpath.basename(posixpath.dirname(path)))


def _unpadded(stem: str) -> str:
    """A spreadsheet drops the zeros of an id such as 007."""
    return stem.lstrip("0") or "0" if stem.isdecimal() else stem


def _likeness(path: str, name: str, folder: str) -> tuple[int, bool, bool]:
    """How many of the last folders agree; whether the name is spelt alike; whether the file is under the table."""
    *ours, base = path.split("/")[-MAX_DEPTH:]
    *theirs, own = name.split("/")
    shared = 0
    while ours and theirs and loose(ours.pop()) == loose(theirs.pop()):
        shared += 1
    return shared, base in (own, posixpath.splitext(own)[0]), name.startswith(f"{folder}/")
