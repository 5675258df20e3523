"""A dataset: its description, and a file of decoded pixels."""

import posixpath
from pathlib import Path
from typing import IO, Literal

from pydantic import BaseModel

from pixrinse.models.datasets.classes import Classes, some
from pixrinse.models.datasets.sources import members, naming_damage
from pixrinse.models.datasets.table import read_table
from pixrinse.models.errors import CallerError
from pixrinse.models.images import decode
from pixrinse.models.profile import Geometry, Profile

MAX_FILE_MB = 512
TABLES = (".csv", ".tsv")


class Item(BaseModel):
    name: str
    label: int | None
    row: int  # Its place in the file of pixels.


class Skipped(BaseModel):
    name: str
    reason: str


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
                    pixels.write(decode(member.read(), profile.manifest.input).tobytes())
                    rows[member.name] = len(rows)
            except CallerError as error:
                skipped[member.name] = str(error)

    labels: dict[str, int | None] = {}
    if rows:
        classes = Classes(profile.names)
        # Class folders outrank a CSV that does not call itself the labels, such as a list of credits.
        in_class_folders = all(classes.candidates(posixpath.basename(posixpath.dirname(name))) for name in rows)
        named = [name for name in tables if posixpath.basename(name).lower().startswith("labels.")]
        chosen = named or ([] if in_class_folders else list(tables))
        if len(chosen) > 1:
            raise CallerError("bad_labels", f"The labels may be in {some(chosen)}. Keep one file, named labels.csv.")
        skipped |= dict.fromkeys(tables.keys() - chosen, "It was not read. If it holds the labels, name it labels.csv.")
        if chosen:
            labels |= _from_table(chosen[0], tables[chosen[0]], rows, skipped, classes)
        else:
            labels |= _from_folders(rows, skipped, classes)
    if not labels:
        reasons = some([f"{name}: {reason}" for name, reason in skipped.items()], 3)
        raise CallerError("no_images", f"The dataset has no usable image. {reasons}".strip())
    wrapper = len(_wrapper([*rows, *tables]))
    return Dataset(
        input=profile.manifest.input,
        classes=profile.classes_hash,
        items=[Item(name=name[wrapper:], label=labels[name], row=rows[name]) for name in sorted(labels)],
        skipped=[Skipped(name=name, reason=reason) for name, reason in sorted(skipped.items())],
    )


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
