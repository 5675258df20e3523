"""CSV files and plain lists, as spreadsheets save them and people type them."""

import csv
import io
import re
from collections.abc import Iterator

from pixrinse.models.datasets.tables.table import IMAGE_SUFFIX, MAX_COLUMNS, Table, rows_of
from pixrinse.models.loading.labels import to_text

NAME_THEN_REST = re.compile(rf"(.+?{IMAGE_SUFFIX}):?\s(.*)", re.IGNORECASE)


def read_text(name: str, data: bytes) -> Iterator[Table]:
    """One reading for each delimiter that the text has. The last takes each line whole."""
    text = to_text(data)
    for delimiter in ",;\t|":
        if delimiter in text:
            yield Table(name, rows_of(_delimited(text, delimiter)))
    if " " in text:
        yield Table(name, rows_of(_delimited(text, " ") if '"' in text else _spaced(text)))
    yield Table(name, rows_of([line.strip().strip('",;')] for line in _lines(text)))


def _lines(text: str) -> Iterator[str]:
    return io.StringIO(text, newline="")


def _delimited(text: str, delimiter: str) -> Iterator[list[str]]:
    return csv.reader(_lines(text), delimiter=delimiter, skipinitialspace=True)


def _spaced(text: str) -> Iterator[list[str]]:
    """Split at spaces; but not within a file's name, nor within the words of a class's name that follow it."""
    for line in _lines(text):
        match = NAME_THEN_REST.match(line.strip()[:4096])
        if not match or match[1].split()[0].isdecimal():  # An index may come before the name.
            yield line.lstrip("#").split(maxsplit=MAX_COLUMNS)
        elif any(word.isdecimal() for word in match[2].split()):
            yield [match[1], *match[2].split()]
        else:
            yield [match[1], match[2]]
