"""Excel workbooks."""

import io
import zipfile
from collections.abc import Iterator
from contextlib import closing
from itertools import islice

from pixrinse.models.datasets.tables.table import MAX_COLUMNS, Table, check_unpacked_size, rows_of

MAX_SHEET_ROWS = 2**20  # Excel's own limit. A damaged file can claim far more.


def read_workbook(name: str, data: bytes) -> Iterator[Table]:
    """A table for each sheet. A formula gives the value that it had when the file was saved."""
    from openpyxl import load_workbook

    with zipfile.ZipFile(io.BytesIO(data)) as parts:
        check_unpacked_size(sum(part.file_size for part in parts.infolist()))
    with closing(load_workbook(io.BytesIO(data), read_only=True, data_only=True, keep_links=False)) as book:
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # Some programs state too small a size, which would drop rows.
            lines = islice(sheet.iter_rows(max_col=MAX_COLUMNS, values_only=True), MAX_SHEET_ROWS)
            source = f"{name}/{sheet.title}" if len(book.worksheets) > 1 else name
            yield Table(source, rows_of(line for line in lines if line.count(None) < len(line)))
