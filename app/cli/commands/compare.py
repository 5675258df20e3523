"""`pixrinse compare`."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from pixrinse.app.cli.dataset_options import AllowUnlabelled, TrustLabels

cli = typer.Typer()

RUN = "A report.json, or its folder. With --url, an evaluation's id."


@cli.command()
def compare(
    old: Annotated[str, Argument(help=RUN)],
    new: Annotated[str, Argument(help=RUN)],
    url: Annotated[str | None, Option(help="Fetch both from this service, with PIXRINSE_ADMIN_TOKEN.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print the comparison as JSON, with every changed image.")] = False,
    out: Annotated[
        Path | None, Option(file_okay=False, help="Where report.xml, report.md and comparison.json go.")
    ] = None,
    trust_labels: TrustLabels = False,
    allow_unlabelled: AllowUnlabelled = False,
) -> None:
    """Compare two evaluations of the same images. Exit with 3 if the new one is worse, beyond chance."""
    from pixrinse.app.cli import reports
    from pixrinse.app.cli.terminal import token_for
    from pixrinse.app.client import Client
    from pixrinse.models.evaluation.comparison import compare
    from pixrinse.models.evaluation.gate import Gate
    from pixrinse.workers.runtime.settings import read_settings

    with reports.recording_failure(out) if out else nullcontext():
        if url:
            with Client(url, token_for(url, read_settings())) as client:
                before, after = (reports.parse_report(client.report(job, "json"), job) for job in (old, new))
        else:
            before, after = (reports.load_report(Path(path)) for path in (old, new))
        comparison = compare(before, after)
    if as_json:
        typer.echo(comparison.model_dump_json())
    else:
        reports.show_comparison(comparison)
    checks = Gate(None, trust_labels, allow_unlabelled).checks(after, comparison)
    if out:
        reports.save_for_ci(out, after, checks, comparison)
    reports.enforce(checks)
