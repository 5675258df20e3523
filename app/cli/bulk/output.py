"""A line for each file, printed as soon as it is known."""

import json
import sys
from collections.abc import Mapping
from typing import Any, Literal

from pixrinse.app.cli.bulk.files import File
from pixrinse.app.cli.terminal import printable
from pixrinse.models.errors import PixrinseError
from pixrinse.models.evaluation.report.tables import csv_line

Style = Literal["table", "json", "csv"]
Record = dict[str, Any]

WIDTHS = {"label": 24}
MAX_FILE_WIDTH = 60


class Printer:
    def __init__(self, style: Style, columns: list[str], files: list[File]) -> None:
        self.style = style
        self.columns = ["file", *columns]
        self._widths = WIDTHS | {"file": min(MAX_FILE_WIDTH, max(len(file.name) for file in files))}
        self._header = b""  # Held back, so that a run which cannot start prints none.
        if style == "table":
            self._header = self._aligned({name: name for name in self.columns})
        elif style == "csv":
            # Excel needs the mark to read anything but ASCII. Other readers are better off without it.
            mark = b"" if all(file.name.isascii() for file in files) else b"\xef\xbb\xbf"
            self._header = mark + csv_line([*self.columns, "error"])

    def print(self, file: File, outcome: Record | PixrinseError) -> None:
        record: Record = {"file": file.name}
        failure = None
        if isinstance(outcome, PixrinseError):
            failure = outcome.message
            record["error"] = {"code": outcome.code, "detail": failure}
        else:
            record |= outcome
        if self.style == "json":
            line = json.dumps(record).encode() + b"\n"
        elif self.style == "csv":
            values = [record.get(name) for name in self.columns]
            cells = [_shown(value) if isinstance(value, list) else value for value in values]
            line = csv_line([*cells, failure])
        elif failure:
            line = self._aligned({"file": file.name, self.columns[1]: f"Error: {failure}"})
        else:
            line = self._aligned(record)
        sys.stdout.buffer.write(self._header + line)
        sys.stdout.buffer.flush()
        self._header = b""

    def _aligned(self, record: Mapping[str, Any]) -> bytes:
        cells = (
            _shown(record[name]).ljust(max(len(name), self._widths.get(name, 0)))
            for name in self.columns
            if name in record
        )
        return "  ".join(cells).rstrip().encode(sys.stdout.encoding, "backslashreplace") + b"\n"


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(f"{printable(entry['label'])} {entry['confidence']:.3f}" for entry in value)
    if isinstance(value, float):
        return f"{value:.3f}"
    return "-" if value is None else printable(str(value))
