"""A labels CSV, as spreadsheets save it and people type it."""

import csv
import io
import posixpath
import re
from collections import defaultdict
from dataclasses import dataclass, field

from pixrinse.models.datasets.classes import some
from pixrinse.models.errors import CallerError
from pixrinse.models.loading.labels import to_text
from pixrinse.models.system.files import clean_path

LABEL_HEADING = re.compile(
    r"(true|ground truth|gt)?[ _]?(label|class|category|target|wnid|synset)s?[ _]?(id|index|name)?"
)
IMAGE_NAME = re.compile(r".+\.(jpe?g|png|webp|avif|hei[cf]|gif|bmp|tiff?)", re.IGNORECASE)

Rows = list[list[str]]


@dataclass
class Table:
    labels: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))  # For each file, from each row.
    absent: list[str] = field(default_factory=list)  # What rows name, that the upload lacks.


class FileIndex:
    """Finds files by whole or partial path; failing that, in any case and spacing, and without the extension."""

    def __init__(self, names: list[str], folder: str) -> None:
        self._names, self._folder = set(names), folder
        self._by_tail: dict[str, list[str]] = defaultdict(list)
        for name in names:
            for tail in self._tails(name):
                for key in {tail, _loose(tail), _loose(posixpath.splitext(tail)[0])}:
                    self._by_tail[key].append(name)

    def find(self, cell: str) -> list[str]:
        path = clean_path(cell)
        if (beside := posixpath.normpath(posixpath.join(self._folder, path))) in self._names:
            return [beside]
        keys = (key for tail in self._tails(path) for key in (tail, _loose(tail)))
        return next((self._by_tail[key] for key in keys if key in self._by_tail), [])

    @staticmethod
    def _tails(path: str) -> list[str]:
        parts = path.split("/")[-16:]
        return ["/".join(parts[start:]) for start in range(len(parts))]


def _loose(name: str) -> str:
    return " ".join(name.casefold().split())


def read_table(name: str, data: bytes, files: list[str]) -> Table:
    text = to_text(data)
    index = FileIndex(files, posixpath.dirname(name))
    try:
        readings = [_rows(text, delimiter) for delimiter in ",;\t| "]
    except csv.Error as error:
        raise CallerError("bad_labels", f"{name} is not a CSV file: {error}.") from error

    def names_files(choice: tuple[Rows, int]) -> int:
        """Row numbers can look like the stems of files, so a name with its extension counts double."""
        cells = {row[choice[1]] for row in choice[0]}
        return sum(2 if IMAGE_NAME.fullmatch(cell) else 1 for cell in cells if cell and index.find(cell))

    columns = [(rows, column) for rows in readings if rows for column in range(len(rows[0]))]
    rows, file_column = best = max(columns, key=names_files, default=([], 0))
    if not names_files(best):
        raise CallerError("bad_labels", f"No column of {name} names the images, such as {files[0]!r}.")
    first = next(i for i, row in enumerate(rows) if index.find(cell := row[file_column]) or IMAGE_NAME.fullmatch(cell))
    label_columns = _label_columns(name, rows, first, file_column)

    table = Table()
    for row in rows[first:]:
        matches = index.find(row[file_column])
        if len(matches) > 1:
            raise CallerError("bad_labels", f"In {name}, {row[file_column]!r} may be any of {some(matches)}.")
        if matches:
            table.labels[matches[0]] += [row[column] for column in label_columns if row[column]]
        else:
            table.absent.append(row[file_column] or f"a row of {name} with no file name")
    return table


def _rows(text: str, delimiter: str) -> Rows:
    """Without blank rows, and all of one width."""
    lines = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    rows = [cells for line in lines if any(cells := [cell.strip() for cell in line[:64]])]
    width = max(map(len, rows), default=0)
    return [row + [""] * (width - len(row)) for row in rows]


def _label_columns(name: str, rows: Rows, first: int, file_column: int) -> list[int]:
    """Several columns may hold labels, such as an index and a name. They must then agree."""
    filled = [c for c in range(len(rows[0])) if c != file_column and any(row[c] for row in rows[first:])]
    headed = [c for c in filled if any(LABEL_HEADING.fullmatch(row[c].casefold()) for row in rows[:first])]
    exact = [c for c in headed if any(row[c].casefold() == "label" for row in rows[:first])]
    if columns := exact or headed or (filled if len(filled) == 1 else []):
        return columns
    raise CallerError("bad_labels", f"Cannot tell which column of {name} holds the labels. Head it 'label'.")
