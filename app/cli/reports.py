"""What `evaluate` and `compare` print, save and exit with."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import typer
from pydantic import ValidationError

from pixrinse.app.cli.terminal import printable
from pixrinse.models.errors import CallerError, PixrinseError
from pixrinse.models.evaluation.gate import Check
from pixrinse.models.evaluation.records import Comparison, Report
from pixrinse.models.evaluation.report.ci import Table, changes_table, comparison_table, junit, markdown, results_table
from pixrinse.models.system.files import replacing

GATE_FAILED = 3
CHANGES_SHOWN = 20


def load_report(path: Path) -> Report:
    """From a report.json, or the folder that holds one."""
    path = path / "report.json" if path.is_dir() else path
    return parse_report(path.read_bytes(), str(path))


def parse_report(data: bytes, name: str) -> Report:
    try:
        report = Report.model_validate_json(data.removeprefix(b"\xef\xbb\xbf"))
    except ValidationError as error:
        raise CallerError("bad_report", f"{name} is not the report.json of an evaluation.") from error
    lengths = {len(report.names), len(report.labels), *map(len, report.predictions)}
    if len(lengths) != 1 or 0 in lengths or not report.results or len(report.predictions) != len(report.results):
        raise CallerError("bad_report", f"{name} is damaged: its predictions do not match its images and results.")
    return report


def show_report(report: Report) -> None:
    show_table(results_table(report))
    for warning in report.warnings:
        typer.echo(printable(f"Warning: {warning}"))
    for sentence in ["", *report.recommendation]:
        typer.echo(printable(sentence))


def show_comparison(comparison: Comparison) -> None:
    show_table(comparison_table(comparison))
    if comparison.changes:
        typer.echo(f"\nChanged answers: {min(comparison.changes, CHANGES_SHOWN)} of {comparison.changes:,}.")
        show_table(changes_table(comparison, CHANGES_SHOWN))
    for sentence in ["", *comparison.notes, comparison.text]:
        typer.echo(printable(sentence))


def save_for_ci(out: Path, report: Report, checks: list[Check], comparison: Comparison | None) -> None:
    save(out / "report.xml", [junit(report.spec.name or report.id, checks, report)])
    save(out / "report.md", [markdown(report, checks, comparison)])
    if comparison:
        save(out / "comparison.json", [comparison.model_dump_json().encode()])


@contextmanager
def recording_failure(out: Path) -> Iterator[None]:
    """CI must never find an earlier run's pass in `out`. If the block fails, report.xml says why."""
    for name in ("report.xml", "report.md", "comparison.json"):
        (out / name).unlink(missing_ok=True)
    try:
        yield
    except PixrinseError as error:
        with suppress(OSError):
            save(out / "report.xml", [junit("pixrinse", [Check("evaluation", False, error.message)])])
        raise


def enforce(checks: list[Check]) -> None:
    failed = [check for check in checks if not check.passed]
    for check in failed:
        typer.echo(printable(f"The gate fails. {check.text}"), err=True)
    if failed:
        raise typer.Exit(GATE_FAILED)


def save(path: Path, chunks: Iterable[bytes]) -> None:
    with replacing(path) as draft, draft.open("wb") as file:
        file.writelines(chunks)


def show_table(table: Table) -> None:
    lines = [list(map(printable, row)) for row in table]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        typer.echo("  ".join(map(str.ljust, line, widths, strict=True)).rstrip())
