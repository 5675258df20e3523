"""A dataset: its description, and a file of decoded pixels."""

import posixpath
import re
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Literal

from pydantic import BaseModel

from pixrinse.models.datasets.classes import Classes, some
from pixrinse.models.datasets.records import Skipped
from pixrinse.models.datasets.sources import members, naming_damage
from pixrinse.models.datasets.table import read_table
from pixrinse.models.errors import CallerError
from pixrinse.models.geometry import Geometry
from pixrinse.models.images import decode
from pixrinse.models.profile import Profile

MAX_FILE_MB = 512
TABLES = (".csv", ".tsv")
SPLITS = {"train", "val", "valid", "validation", "dev", "test"}


class Item(BaseModel):
    name: str
    label: int | None
    row: int  # Its place in the file of pixels.


class Dataset(BaseModel):
    format_version: Literal[1] = 1
    input: Geometry
    classes: str  # A hash of the class names that the labels index.
    items: list[Item]  # In order of name.
    skipped: list[Skipped]

    @property
    def labelled(self) -> bool:
        return self.items[0].label is not None


def import_dataset(source: Path | IO[bytes], profile: Profile, pixels: IO[bytes]) -> Dataset:
    """Writes each image to `pixels` as it is decoded, so memory does not grow with the dataset."""
    files = read_files(source, profile.manifest.input, pixels)
    items = files.items(Classes(profile.names))
    return Dataset(
        input=profile.manifest.input,
        classes=profile.classes_hash,
        items=items,
        skipped=[Skipped(name=name, reason=reason) for name, reason in sorted(files.skipped.items())],
    )


@dataclass
class Files:
    """What a source held, before its labels are understood."""

    rows: dict[str, int]  # Each image's place in the file of pixels.
    tables: dict[str, bytes]
    skipped: dict[str, str]

    def items(self, classes: Classes) -> list[Item]:
        labels: dict[str, int | None] = {}
        if self.rows:
            folders = (posixpath.basename(posixpath.dirname(name)) for name in self.rows)
            table = self._table(in_class_folders=all(map(classes.candidates, folders)))
            unread = self.tables.keys() - {table}
            self.skipped |= dict.fromkeys(unread, "It was not read. If it holds the labels, name it labels.csv.")
            if table:
                labels |= _from_table(table, self.tables[table], self.rows, self.skipped, classes)
            else:
                labels |= _from_folders(self.rows, self.skipped, classes)
        if not labels:
            reasons = some([f"{name}: {reason}" for name, reason in self.skipped.items()], 3)
            raise CallerError("no_images", f"The dataset has no usable image. {reasons}".strip())
        wrapper = len(_wrapper([*self.rows, *self.tables]))
        return [Item(name=name[wrapper:], label=labels[name], row=self.rows[name]) for name in sorted(labels)]

    def class_names(self) -> list[str]:
        """The classes that the labels speak of, where no profile says what they are. Numbers sort as numbers."""
        if not self.rows:
            return []
        wrapper = _wrapper(list(self.rows))
        names = {path.split("/")[0] for name in self.rows if "/" in (path := name.removeprefix(wrapper))}
        if "train" in (folded := {name.casefold() for name in names}) and folded <= SPLITS:
            message = f"The data is split into {some(sorted(names))}. Name only the folder that is for training."
            raise CallerError("bad_labels", message)
        if table := self._table(in_class_folders=bool(names)):
            labels = read_table(table, self.tables[table], [*self.rows, *self.skipped]).labels
            names = {labels[name][0] for name in self.rows if labels[name]}
        return sorted(names, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name))

    def _table(self, in_class_folders: bool) -> str | None:
        """Class folders outrank a CSV that does not call itself the labels, such as a list of credits."""
        named = [name for name in self.tables if posixpath.basename(name).lower().startswith("labels.")]
        chosen = named or ([] if in_class_folders else list(self.tables))
        if len(chosen) > 1:
            raise CallerError("bad_labels", f"The labels may be in {some(chosen)}. Keep one file, named labels.csv.")
        return chosen[0] if chosen else None


def read_files(source: Path | IO[bytes], geometry: Geometry, pixels: IO[bytes]) -> Files:
    rows: dict[str, int] = {}
    tables: dict[str, bytes] = {}
    skipped: dict[str, str] = {}
    with naming_damage():
        for member in members(source):
            if member.name in rows or member.name in tables:
                raise CallerError("bad_archive", f"The archive holds {member.name!r} twice.")
            try:
                if member.size > MAX_FILE_MB * 2**20:
                    raise CallerError("upload_too_large", f"The file is over {MAX_FILE_MB} MB.")
                if member.name.lower().endswith(TABLES) or posixpath.basename(member.name).lower() == "labels.txt":
                    tables[member.name] = member.read()
                else:
                    pixels.write(decode(member.read(), geometry).tobytes())
                    rows[member.name] = len(rows)
            except CallerError as error:
                skipped[member.name] = str(error)
    return Files(rows, tables, skipped)


def _wrapper(names: list[str]) -> str:
    """The folders that everything is in, with a final slash."""
    return posixpath.join(posixpath.commonpath([posixpath.dirname(name) for name in names]), "")


def _from_table(
    source: str, data: bytes, rows: dict[str, int], skipped: dict[str, str], classes: Classes
) -> dict[str, int]:
    table = read_table(source, data, [*rows, *skipped])
    resolved = classes.resolve(label for name in rows for label in table.labels[name])
    skipped |= dict.fromkeys(table.absent, f"{source} lists it, but there is no such file.")
    labels = {}
    for name in rows:
        found = {resolved[label] for label in table.labels[name]}
        if len(found) > 1:
            raise CallerError("ambiguous_labels", f"{name!r} has labels that disagree: {some(table.labels[name])}.")
        if found:
            labels[name] = found.pop()
        else:
            skipped[name] = f"{source} gives it no label."
    return labels


def _from_folders(rows: dict[str, int], skipped: dict[str, str], classes: Classes) -> dict[str, int | None]:
    wrapper = _wrapper(list(rows))
    folders = {name: name.removeprefix(wrapper).split("/")[:-1] for name in rows}
    if not any(folders.values()):  # All in one folder: it is a class if it is named like one.
        only = posixpath.basename(wrapper.rstrip("/"))
        return dict.fromkeys(rows, classes.resolve([only])[only] if classes.candidates(only) else None)
    # Folders such as val/ or images/ may lie above or below the one that names the class.
    named = {name: [p for p in parts if classes.candidates(p)] or parts[-1:] for name, parts in folders.items()}
    resolved = classes.resolve(part for parts in named.values() for part in parts)
    labels: dict[str, int | None] = {}
    for name, parts in named.items():
        if len({resolved[part] for part in parts}) > 1:
            raise CallerError("ambiguous_labels", f"{name!r} is in the folders of several classes: {some(parts)}.")
        if parts:
            labels[name] = resolved[parts[0]]
        else:
            skipped[name] = "It is not in a class folder."
    return labels
