"""JSON and JSON Lines."""

import io
import json
from collections.abc import Iterator
from typing import Any

from pixrinse.models.datasets.tables.table import (
    IMAGE_NAME,
    MAX_CELLS,
    MAX_COLUMNS,
    Rows,
    Table,
    flatten,
    rows_of,
    rows_of_records,
    too_large,
)
from pixrinse.models.loading.labels import to_text


def read_json(name: str, data: bytes) -> Iterator[Table]:
    """A list of records or of pairs; a map between files and labels; a map of columns; or any of these under a key."""
    document = parse(data)
    for rows in _readings(document):
        yield Table(name, rows)
    if isinstance(document, dict) and len(document) <= MAX_COLUMNS:
        for key, value in document.items():
            if _is_table(value) and not IMAGE_NAME.fullmatch(key):
                yield from (Table(f"{name}/{key}", rows) for rows in _readings(value))


def parse(data: bytes) -> Any:
    """Several values, one after another, are given as a list."""
    values = data.count(b",") + max(data.count(b"\n"), data.count(b"\r"))
    if values > MAX_CELLS:  # Parsed, each value takes many times its length.
        raise too_large()
    text = to_text(data).strip()
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        if error.msg != "Extra data":
            raise
    return [json.loads(line) for line in io.StringIO(text, newline="") if line.strip()]


def _is_table(value: Any) -> bool:
    if isinstance(value, dict):
        return any(map(IMAGE_NAME.fullmatch, value))
    return isinstance(value, list) and any(isinstance(entry, dict | list) for entry in value)


def _readings(document: Any) -> Iterator[Rows]:
    if isinstance(document, list):
        yield _from_list(document)
    elif isinstance(document, dict):
        yield from _from_map(document)


def _from_list(entries: list[Any]) -> Rows:
    if all(isinstance(entry, dict) for entry in entries):
        return rows_of_records(map(flatten, entries))
    return rows_of(entry if isinstance(entry, list) else [entry] for entry in entries)


def _from_map(document: dict[str, Any]) -> Iterator[Rows]:
    values = list(document.values())
    if any(map(_is_table, values)):
        return
    if all(isinstance(value, dict) for value in values):
        yield rows_of_records({"key": key} | flatten(record) for key, record in document.items())
        rows = dict.fromkeys(row for column in values[:MAX_COLUMNS] for row in column)  # As pandas writes a table.
        yield rows_of([document, *([column.get(row) for column in values[:MAX_COLUMNS]] for row in rows)])
    elif not all(isinstance(value, list) for value in values) or any(map(IMAGE_NAME.fullmatch, document)):
        yield rows_of(document.items())
        yield rows_of_records([flatten(document)])
    else:
        if len(set(map(len, values))) == 1:
            yield rows_of([document, *zip(*values, strict=True)])
        yield rows_of([file, label] for label, files in document.items() for file in files)
