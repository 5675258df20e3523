"""Reads all of a dataset's tables, to learn which of them speak of its images."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from pixrinse.models.datasets.classes import Classes, looks_like_label, some
from pixrinse.models.datasets.contents import Contents
from pixrinse.models.datasets.file_index import FileIndex
from pixrinse.models.datasets.matching import LABEL_HEADING, Listing, Reading, best_readings, match
from pixrinse.models.datasets.records import LabelOptions
from pixrinse.models.datasets.tables.json_text import parse
from pixrinse.models.datasets.tables.readers import naming_bad_table, read_tables, suffix_of
from pixrinse.models.datasets.tables.table import (
    IMAGE_NAME,
    MAX_ROWS,
    Table,
    check_unpacked_size,
    flatten,
    rows_of_records,
    size_of,
    too_large,
)
from pixrinse.models.errors import CallerError
from pixrinse.models.loading.labels import to_text

NOT_FILES = ("folders", "none")  # The other values of `labels_from`.
# Files that never hold labels, though they may name the images. The last few are an earlier evaluation's output.
ABOUT = re.compile(
    r"readme|licen[cs]e|credits|attribution|notice|copying|citation|authors|checksum|submission"
    r"|^(report\.\w+|comparison\.json|attacked\.zip)$",
    re.IGNORECASE,
)
LABEL_LIKE = re.compile(r"label|class|truth|annot|synset|target|solution|(?<![a-z])gt(?![a-z])", re.IGNORECASE)
CLASS_LIST = re.compile(r"classes|names|words|mapping|wnids|categories", re.IGNORECASE)
SIDECARS = (".cls", ".json", ".txt")
# Formats that labels are kept in, and that have no reader here.
UNREADABLE = re.compile(
    r"\.(xls|xlsb|ods|numbers|mat|xml|ya?ml|toml|pkl|pickle|np[yz]|h5|hdf5|db|sqlite3?|arrow|feather|avro|pth?|tfrecords?"
    r"|dat|data|tab|psv|arff|rds|gz|bz2|xz|zst|zip|tar|tgz)$",
    re.IGNORECASE,
)


@dataclass
class Listings:
    named: list[Listing] = field(default_factory=list)  # Of the tables that name images.
    ordered: list[tuple[str, list[str]]] = field(default_factory=list)  # Files of bare labels, one for each image.
    doubts: dict[str, CallerError] = field(default_factory=dict)  # Files that gave no labels, and yet may hold them.
    sidecars: set[str] = field(default_factory=set)  # Files that each speak of the one image that they lie beside.


def read_listings(contents: Contents, options: LabelOptions, classes: Classes) -> Listings:
    return _Reader(contents, options, classes).read()


class _Reader:
    def __init__(self, contents: Contents, options: LabelOptions, classes: Classes) -> None:
        self._contents, self._options, self._classes = contents, options, classes
        self._index = FileIndex(contents.images)
        self._found = Listings()
        self._rows = 0

    def read(self) -> Listings:
        files = self._chosen_files()
        self._read_fields(files)
        for name in files:
            if name not in self._found.sidecars:
                try:
                    self._add(name, read_tables(name, self._contents.read_table(name)))
                except CallerError as error:
                    self._found.doubts[name] = error
        for name in self._contents.others:
            base = posixpath.basename(name)
            if (UNREADABLE.search(base) or LABEL_LIKE.search(base)) and not ABOUT.search(base):
                message = f"{name} may hold the labels, but its format is not read. Save them as labels.csv."
                self._found.doubts[name] = CallerError("bad_labels", message)
        return self._found

    def _chosen_files(self) -> list[str]:
        wanted, names = self._options.labels_from, list(self._contents.tables)
        if wanted is None or wanted in NOT_FILES:
            return [name for name in names if not ABOUT.search(posixpath.basename(name))]
        chosen = [name for name in names if f"/{name}".endswith(f"/{wanted}")]
        if not chosen:
            choices = some([*names[:18], *NOT_FILES])
            raise CallerError("bad_labels", f"`labels_from` is {wanted!r}. It may be one of: {choices}.")
        return chosen

    def _read_fields(self, files: list[str]) -> None:
        """Makes one table of a shard's columns, and of the small files beside each image, as WebDataset has them."""
        records: dict[str, dict[str, str]] = defaultdict(dict, self._contents.fields)
        images = self._contents.images
        by_key = {_sample_key(image): image for image in images}
        by_key |= {key: image for image in images for key in (image, posixpath.splitext(image)[0])}
        size = 0
        for name in files:
            image = by_key.get(posixpath.splitext(name)[0])
            if image and suffix_of(name) in SIDECARS and not posixpath.basename(name).startswith("labels."):
                self._found.sidecars.add(name)
                try:
                    fields = self._sidecar(name)
                except CallerError as error:
                    self._found.doubts[name] = error
                    continue
                records[image] = records[image] | fields
                size += size_of(fields.values()) + size_of(fields)
                check_unpacked_size(size)
        suffixes = sorted({suffix_of(name) for name in self._found.sidecars})
        source = f"the {' and '.join(suffixes)} files" if suffixes else "the dataset"
        rows = rows_of_records({"": image} | record for image, record in records.items())
        if rows and (suffixes or self._options.labels_from in (None, *NOT_FILES)):
            self._add("", [Table(source, rows, self._contents.class_names, file_column=0)])

    def _sidecar(self, name: str) -> dict[str, str]:
        data = self._contents.read_table(name)
        with naming_bad_table(name):
            value = parse(data) if suffix_of(name) == ".json" else to_text(data)
            return flatten(value if isinstance(value, dict) else {suffix_of(name)[1:]: value})

    def _add(self, name: str, tables: Iterable[Table]) -> None:
        readings = best_readings(tables, self._index)
        self._rows += sum(len(reading.table.rows) for reading in readings)
        if self._rows > 2 * MAX_ROWS:
            raise CallerError("dataset_too_large", f"{name}: {too_large()}")
        naming = [reading for reading in readings if _names_images(reading)]
        for reading in naming:
            self._found.named.append(match(name, reading, self._index, self._classes, self._options.label_column))
        if not naming:
            self._add_unnamed(name, [reading.table for reading in readings])

    def _add_unnamed(self, name: str, tables: list[Table]) -> None:
        """A table that names no image may be a list of labels in order, or prose."""
        base, rows = posixpath.basename(name), tables[0].rows if tables else []
        if rows and len(rows[0]) == 1:
            values = [row[0] for row in rows]
            values = values[1:] if LABEL_HEADING.fullmatch(re.sub(r"[\W_]", "", values[0].casefold())) else values
            labels = sum(looks_like_label(value) or bool(self._classes.candidates(value)) for value in values)
            chosen = self._options.labels_from not in (None, *NOT_FILES)
            if 2 * labels > len(values) and (chosen or not CLASS_LIST.search(base)):
                self._found.ordered.append((name, values))
                return
        words = [row[0].replace(",", " ").split() for row in rows[:100]]
        like_data = sum(any(map(self._is_datum, line)) and len(line) < 8 for line in words)
        if suffix_of(name) != ".txt" or LABEL_LIKE.search(base) or not rows or 2 * like_data > len(words):
            example = self._contents.images[0]
            raise CallerError("bad_labels", f"No column of {name} names the images, such as {example!r}.")

    def _is_datum(self, word: str) -> bool:
        return looks_like_label(word) or bool(IMAGE_NAME.fullmatch(word))


def _names_images(reading: Reading) -> bool:
    """A lone column of numbers is a list of labels, even where the images are named by numbers too."""
    if reading.table.file_column is not None:
        return True
    rows = reading.table.rows
    only_numbers = len(rows[0]) == 1 and all(looks_like_label(row[0]) for row in rows[1:])
    return reading.weight > 0 and not (only_numbers and len(rows) > 1)


def _sample_key(name: str) -> str:
    """What the files of one WebDataset sample share: their path, up to the first dot of the name."""
    folder, base = posixpath.split(name)
    return posixpath.join(folder, base.partition(".")[0])
