"""From a table of text to the images that it names, and what it says of each. All formats come through here."""

import posixpath
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from pixrinse.models.datasets.classes import Classes, as_index, looks_like_label, some
from pixrinse.models.datasets.file_index import FileIndex, loose
from pixrinse.models.datasets.splits import same_split, split_of_file, split_of_folders, split_word
from pixrinse.models.datasets.tables.table import IMAGE_NAME, Table
from pixrinse.models.errors import CallerError

LABEL_HEADING = re.compile(
    r"(true|groundtruth|gt|imagenet)?"
    r"(label|class|cls|category|target|wnid|synset|klasse|kategorie|classe|catégorie|étiquette|clase|etiqueta)"
    r"s?(id|idx|index|name)?|groundtruth|gt|predictionstring"
)
SPLIT_HEADING = re.compile(r"(data)?(split|set|subset|partition|usage)")
NOT_LABELS = re.compile(r"(?<![a-z])(fold|split|group|size|score|rating|weight|pred|prediction)s?(?![a-z])", re.I)
BOXED = re.compile(r"(\S+)(?: +-?[\d.]+){4}(?: +|$)")  # Kaggle follows each class with the corners of its box.


@dataclass(frozen=True, slots=True)
class Entry:
    cell: str
    image: str | None  # None if the dataset has no such file.
    split: str | None
    labels: list[str]


@dataclass
class Listing:
    """What one table says."""

    file: str
    source: str
    entries: list[Entry] = field(default_factory=list)
    columns: list[str] = field(default_factory=list)  # The headings of those that gave the labels.
    doubt: CallerError | None = None  # Why no column gave labels, though one might hold them.

    @property
    def description(self) -> str:
        named = " and ".join(repr(column) for column in self.columns if column)
        return f"{self.source}, column {named}" if named else self.source


@dataclass(frozen=True)
class Reading:
    table: Table
    file_column: int
    weight: int  # 0 if no column names an image.


def best_readings(tables: Iterable[Table], index: FileIndex) -> list[Reading]:
    """For each source, the reading and the column that name the most images. Failing that, its last reading."""
    best: dict[str, Reading] = {}
    for table in filter(lambda table: table.rows, tables):
        columns = range(len(table.rows[0])) if table.file_column is None else [table.file_column]
        for column in columns:
            weight = sum(map(index.weight, {row[column] for row in table.rows}))
            rival = best.get(table.source)
            if not rival or not rival.weight or weight > rival.weight:
                best[table.source] = Reading(table, column, weight)
    return list(best.values())


def match(file: str, reading: Reading, index: FileIndex, classes: Classes, label_column: str | None) -> Listing:
    table, listing = reading.table, Listing(file, reading.table.source)
    columns = Columns(reading, index)
    label_columns = []
    try:
        label_columns = columns.named(label_column) if label_column else columns.of_labels()
    except CallerError as error:
        listing.doubt = error
    listing.columns = [columns.heading(column) for column in label_columns]
    class_names = [table.class_names.get(heading, []) for heading in listing.columns]
    class_names = [[] if classes.in_same_order(names) else names for names in class_names]
    split_column, own_split = columns.of_splits(), split_of_file(table.source)
    for row in columns.body:
        cell = row[reading.file_column]
        split = own_split if split_column is None else row[split_column] or None
        labels = []
        for column, heading, names in zip(label_columns, listing.columns, class_names, strict=True):
            if not (heading in table.class_names and row[column] == "-1"):  # Hugging Face's mark for no label.
                labels += _labels_in(row[column], names, table.source)
        listing.entries.append(Entry(cell, _image(cell, split, file, index), split, labels))
    return listing


def _image(cell: str, split: str | None, file: str, index: FileIndex) -> str | None:
    found = index.find(cell, posixpath.dirname(file))
    if split and len(found) > 1:
        found = [name for name in found if same_split(split_of_folders(name) or "", split)] or found
    if len(found) > 1:
        raise CallerError("bad_labels", f"In {file}, {cell!r} may be any of {some(found)}.")
    return found[0] if found else None


def _labels_in(cell: str, class_names: list[str], source: str) -> list[str]:
    if not cell:
        return []
    if class_names:
        index = as_index(cell)
        if index is None or not 0 <= index < len(class_names):
            raise CallerError("bad_labels", f"{source} has the label {cell!r}, but names {len(class_names)} classes.")
        return [class_names[index]]
    if " " in cell and not BOXED.sub("", cell):
        return BOXED.findall(cell)
    return [cell]


class Columns:
    """Tells a table's columns apart by their headings."""

    def __init__(self, reading: Reading, index: FileIndex) -> None:
        self._table, rows = reading.table, reading.table.rows
        names = (row[reading.file_column] for row in rows)
        if reading.table.file_column is None:
            first = next(n for n, name in enumerate(names) if index.weight(name) or IMAGE_NAME.fullmatch(name))
        else:
            first = 1
        self._head, self.body = rows[:first], rows[first:]
        others = (column for column in range(len(rows[0])) if column != reading.file_column)
        self._filled = [column for column in others if any(row[column] for row in self.body)]

    def heading(self, column: int) -> str:
        cells = (row[column] for row in reversed(self._head))
        return next((cell for cell in cells if cell and not looks_like_label(cell)), "")

    def named(self, name: str) -> list[int]:
        found = [column for column in self._filled if any(loose(row[column]) == loose(name) for row in self._head)]
        number = as_index(name)
        if number and number - 1 in self._filled:
            return [number - 1]
        if not found:
            message = f"`label_column` is {name!r}, but the columns of {self._table.source} are {self._choices()}."
            raise CallerError("bad_labels", message)
        return found

    def of_labels(self) -> list[int]:
        """Several columns may hold labels, such as an index and a name. They must then agree."""
        split_column = self.of_splits()
        open_columns = [column for column in self._filled if column != split_column]
        headed = self._headed(LABEL_HEADING)
        exact = self._headed(re.compile("label"))
        with_names = [column for column in open_columns if self.heading(column) in self._table.class_names]
        if exact or headed or not open_columns:
            return exact or headed
        if len(with_names) == 1:
            return with_names
        bare = len(open_columns) == 1 and not self.heading(open_columns[0])
        if bare and not NOT_LABELS.search(posixpath.basename(self._table.source)):
            return open_columns
        raise CallerError(
            "bad_labels",
            f"Cannot tell which column of {self._table.source} holds the labels. Set `label_column` to one of "
            f"{self._choices()}; or, if none does, set `labels_from` to none.",
        )

    def of_splits(self) -> int | None:
        for column in self._headed(SPLIT_HEADING):
            values = {row[column] for row in self.body}
            if _plain(self.heading(column)) == "split" or any(map(split_word, values)):
                return column
        return None

    def _headed(self, pattern: re.Pattern[str]) -> list[int]:
        return [c for c in self._filled if any(pattern.fullmatch(_plain(row[c])) for row in self._head)]

    def _choices(self) -> str:
        return some([repr(self.heading(column) or column + 1) for column in self._filled]) or "empty"


def _plain(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.casefold())
