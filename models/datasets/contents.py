"""A first pass over a dataset, which decodes nothing: it sorts the files into images, tables and the rest."""

import posixpath
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import IO

from PIL import Image

from pixrinse.models.datasets import splits
from pixrinse.models.datasets.member import ClassNames, Member
from pixrinse.models.datasets.sources import SHARD, Source, members, naming_damage
from pixrinse.models.datasets.tables.readers import READERS, suffix_of
from pixrinse.models.datasets.tables.table import IMAGE_NAME, MAX_TABLE_MB, check_unpacked_size, size_of, too_large
from pixrinse.models.errors import CallerError
from pixrinse.models.images import FORMATS

NOT_AN_IMAGE = "The file is not a JPEG, PNG, WebP, AVIF, HEIC, GIF, BMP or TIFF image."


@dataclass
class Contents:
    source: Source
    spool: IO[bytes]  # The tables wait here, on disk, until it is known which are needed.
    shards: Collection[str] = ()
    split: str | None = None  # If the shards' names settled it.
    images: list[str] = field(default_factory=list)
    tables: dict[str, tuple[int, int] | CallerError] = field(default_factory=dict)  # Where in the spool, or why not.
    others: dict[str, str] = field(default_factory=dict)  # Each with the reason that it is of no use.
    fields: dict[str, dict[str, str]] = field(default_factory=dict)
    class_names: ClassNames = field(default_factory=dict)
    _fields_size: int = 0

    def read_table(self, name: str) -> bytes:
        place = self.tables[name]
        if isinstance(place, CallerError):
            raise place
        self.spool.seek(place[0])
        return self.spool.read(place[1])

    def members(self, names: Collection[str]) -> Iterator[Member]:
        """The second pass. Read them within `naming_damage`."""
        wanted = set(names)
        return (member for member in members(self.source, self.shards) if member.name in wanted)

    def scan(self) -> None:
        seen = set()
        with naming_damage():
            for member in members(self.source, self.shards):
                if member.name in seen:
                    raise CallerError("bad_archive", f"The archive holds {member.name!r} twice.")
                seen.add(member.name)
                if not (self.shards and SHARD.search(member.name)):  # Or it is a shard of another split.
                    self._add(member)

    def _add(self, member: Member) -> None:
        if member.fields is not None:
            self._add_row(member, member.fields)
        elif IMAGE_NAME.fullmatch(member.name):
            self.images.append(member.name)
        elif suffix_of(member.name) in READERS:
            self._add_table(member)
        else:
            self._add_unknown(member)

    def _add_row(self, member: Member, fields: dict[str, str]) -> None:
        if not self.fields:
            self.class_names = member.class_names
        if member.class_names is not self.class_names and member.class_names != self.class_names:
            raise CallerError("bad_labels", f"{posixpath.dirname(member.name)} names other classes than the rest.")
        self.class_names = member.class_names
        self.images.append(member.name)
        self.fields[member.name] = fields
        self._fields_size += size_of(fields.values())
        check_unpacked_size(self._fields_size)

    def _add_table(self, member: Member) -> None:
        try:
            if member.size > MAX_TABLE_MB * 2**20:
                raise too_large()
            self.tables[member.name] = self.spool.tell(), self.spool.write(member.read())
        except CallerError as error:
            self.tables[member.name] = CallerError(error.code, f"{member.name}: {error}")

    def _add_unknown(self, member: Member) -> None:
        try:
            with member.open() as file:
                start = file.read(16)
        except CallerError as error:
            self.others[member.name] = str(error)
            return
        has_signature = (Image.OPEN[name][1] for name in FORMATS)
        if any(check and check(start) for check in has_signature):
            self.images.append(member.name)
        else:
            self.others[member.name] = NOT_AN_IMAGE


@contextmanager
def survey(source: Source, split: str | None = None) -> Iterator[Contents]:
    """Tar and Parquet files within the source are opened only if no image lies outside them, as they may be copies."""
    with tempfile.TemporaryFile() as spool:
        contents = Contents(source, spool)
        contents.scan()
        shards = [name for name in (*contents.tables, *contents.others) if SHARD.search(name)]
        if shards and not contents.images:
            contents = Contents(source, spool, *_shards_of_split(shards, split))
            contents.scan()
        yield contents


def _shards_of_split(shards: list[str], wanted: str | None) -> tuple[set[str], str | None]:
    named = {shard: splits.split_of_file(shard) for shard in shards}
    found = set(filter(None, named.values()))
    chosen = splits.choose(found, wanted)
    if wanted and len(found) > 1 and not chosen:
        raise splits.no_such_split(wanted, found)
    if not chosen or (wanted is None and None in named.values()):
        return set(shards), None
    return {shard for shard, split in named.items() if split in chosen}, min(chosen)


def images_in(source: Source, split: str | None = None) -> Iterator[Member]:
    """The images of one split, for a use that needs no labels. Read them within `naming_damage`."""
    with survey(source, split) as contents:
        yield from contents.members(splits.select(contents.images, None if contents.split else split))
