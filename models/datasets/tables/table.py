"""The one form that every file of labels is read into, and the limits on its size."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from pixrinse.models.datasets.member import ClassNames
from pixrinse.models.errors import CallerError

MAX_TABLE_MB = 32
MAX_UNPACKED_MB = 128
MAX_ROWS = 500_000
MAX_CELLS = 2_000_000
MAX_COLUMNS = 64  # Later ones are not read.
MAX_CELL_LENGTH = 1000
MAX_NESTING = 2
CELL_OVERHEAD = 32

IMAGE_SUFFIX = r"\.(?:jpe?g|jfif|png|webp|avif|hei[cf]|gif|bmp|tiff?)"
IMAGE_NAME = re.compile(f".+{IMAGE_SUFFIX}", re.IGNORECASE | re.DOTALL)

Rows = list[list[str]]


@dataclass(frozen=True)
class Table:
    source: str  # The file's name; then, after a slash, the sheet or key where it has several.
    rows: Rows  # Any titles and headings come first. All rows have one width.
    class_names: ClassNames = field(default_factory=dict)
    file_column: int | None = None  # Where that is known.


def too_large() -> CallerError:
    limits = f"{MAX_TABLE_MB} MB, {MAX_ROWS:,} rows and {MAX_CELLS:,} cells"
    return CallerError("dataset_too_large", f"A table of labels may have at most {limits}.")


def check_unpacked_size(size: int) -> None:
    if size > MAX_UNPACKED_MB * 2**20:
        raise too_large()


def size_of(cells: Iterable[str]) -> int:
    """Roughly, their bytes in memory. A compressed format can repeat a long cell at no cost to itself."""
    return sum(CELL_OVERHEAD + len(cell) for cell in cells)


def rows_of(lines: Iterable[Iterable[object]]) -> Rows:
    """As text, without blank rows, and all of one width."""
    rows: Rows = []
    width = size = 0
    for line in lines:
        cells = [_text(value) for value in islice(line, MAX_COLUMNS)]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            rows.append(cells)
            width = max(width, len(cells))
            size += size_of(cells)
            check_unpacked_size(size)
        if len(rows) > MAX_ROWS or len(rows) * width > MAX_CELLS:
            raise too_large()
    for row in rows:
        row += [""] * (width - len(row))
    return rows


def rows_of_records(records: Iterable[Mapping[str, str]]) -> Rows:
    """The keys become a row of headings."""
    headings: dict[str, None] = {}

    def lines() -> Iterator[list[str]]:
        for record in records:
            if len(headings) < MAX_COLUMNS:
                headings.update(dict.fromkeys(record))
            yield [record.get(heading, "") for heading in islice(headings, MAX_COLUMNS)]

    rows = rows_of(lines())
    return [list(headings)[: len(rows[0])], *rows] if rows else []


def flatten(record: Mapping[str, Any], depth: int = MAX_NESTING) -> dict[str, str]:
    """A record's values as text. A nested key becomes `outer.inner`."""
    flat: dict[str, str] = {}
    for key, value in islice(record.items(), MAX_COLUMNS):
        if isinstance(value, dict) and depth:
            flat |= {f"{key}.{inner}": text for inner, text in flatten(value, depth - 1).items()}
        else:
            flat[key] = _text(value)
    return flat


def _text(value: object) -> str:
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    if value is None or isinstance(value, bytes):
        return ""
    return str(value).strip()[:MAX_CELL_LENGTH]
