"""A report as CSV."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence

from pixrinse.models.evaluation.plan import Plan
from pixrinse.models.evaluation.records import Report, Row, Share


def results_csv(report: Report) -> bytes:
    """A line for each row of the results; then one for each worst case, whose `attack` is `worst_case`."""
    first = ["attack", "threat", "purifier", "images", "accuracy", "ci95_low", "ci95_high"]
    rest = [name for name in Row.model_fields if name not in (*first, "ci95", "engine")]
    header, rows = [*first, *rest, "engine"], []
    shares: list[Share] = [*report.results, *report.worst_case]
    for share in shares:
        cells = {"attack": "worst_case", "title": "worst case", "ci95_low": share.ci95[0], "ci95_high": share.ci95[1]}
        cells |= dict(share)
        rows.append([cells.get(name) for name in header])
    return b"".join(_lines(header, rows))


def predictions_csv(report: Report, plan: Plan) -> Iterator[bytes]:
    """A line for each image in each row of the results. `file` is empty for a clean image."""
    rows = (
        [plan.image_path(row.step, i, name) if row.step else "", name, row.attack, row.threat, row.purifier, label, cls]
        for row, classes in zip(report.results, report.predictions, strict=True)
        for i, (name, label, cls) in enumerate(zip(report.names, report.labels, classes, strict=True))
    )
    return _lines(["file", "source", "attack", "threat", "purifier", "label", "prediction"], rows)


def _lines(header: list[str], rows: Iterable[Sequence[object]]) -> Iterator[bytes]:
    yield b"\xef\xbb\xbf" + csv_line(header)  # The mark tells Excel that this is UTF-8.
    yield from map(csv_line, rows)


def csv_line(cells: Sequence[object]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerow(map(_inert, cells))
    return text.getvalue().encode()


def _inert(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    risky = isinstance(cell, str) and (cell.lstrip().startswith(tuple("=+-@")) or cell.startswith(("\t", "\r")))
    return f"'{cell}" if risky else cell
