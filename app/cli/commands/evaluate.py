"""`pixrinse evaluate`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from pixrinse.app.cli.dataset_options import AllowUnlabelled, FirstIndex, LabelColumn, LabelsFrom, Split, TrustLabels

cli = typer.Typer()


@cli.command()
def evaluate(
    source: Annotated[
        Path, Argument(exists=True, metavar="FOLDER", help="Images; or a zip, tar, .npz or Parquet file.")
    ],
    attack: Annotated[
        list[str] | None,
        Option(help="Such as pgd,threat=adaptive,epsilon=4/255. Repeat it for more. By default, a suite."),
    ] = None,
    no_attacks: Annotated[bool, Option("--no-attacks", help="Measure clean accuracy only.")] = False,
    purifier: Annotated[list[str] | None, Option(help="Repeat it for more. By default, none and the default.")] = None,
    split: Split = None,
    label_column: LabelColumn = None,
    first_index: FirstIndex = None,
    labels_from: LabelsFrom = None,
    name: Annotated[str | None, Option(help="For the dataset and the report. By default, the folder's.")] = None,
    limit: Annotated[int | None, Option(help="Use this many images, chosen at random.")] = None,
    seed: Annotated[int, Option(help="Chooses the images, and the attacks' random starts.")] = 0,
    votes: Annotated[int, Option(help="Draws of a random purifier, for its worst case and majority.")] = 5,
    batch: Annotated[int | None, Option(help="Images attacked at once. Raise it on a GPU.")] = None,
    certify: Annotated[
        bool, Option("--certify", help="Measure certified accuracy. Attacks then run only if you name them.")
    ] = False,
    certify_samples: Annotated[int | None, Option(help="Noise draws for each certificate.")] = None,
    certify_alpha: Annotated[float | None, Option(help="The chance that a certificate is wrong.")] = None,
    certify_purifier: Annotated[str | None, Option(help="The purifier to certify with.")] = None,
    url: Annotated[str | None, Option(help="Run on this service, with PIXRINSE_ADMIN_TOKEN.")] = None,
    out: Annotated[Path, Option(file_okay=False, help="Where report.html and its other forms go.")] = Path("report"),
    images: Annotated[bool, Option("--images", help="Save the attacked images too.")] = False,
    fail_under: Annotated[
        float | None, Option(min=0, max=1, help="Exit with 3 if a purifier's worst-case accuracy is under this share.")
    ] = None,
    baseline: Annotated[
        Path | None, Option(exists=True, help="An earlier report.json. Exit with 3 on a regression from it.")
    ] = None,
    trust_labels: TrustLabels = False,
    allow_unlabelled: AllowUnlabelled = False,
) -> None:
    """Attack your images, and report how much each purifier helps.

    If a local run is interrupted or fails, repeat the command to resume it.
    """
    from pixrinse.app.cli import reports
    from pixrinse.app.cli.evaluate import EvaluationRun, build_spec, evaluate_here, evaluate_there
    from pixrinse.app.schemas import checked
    from pixrinse.models.datasets.records import UploadOptions
    from pixrinse.models.evaluation.comparison import compare
    from pixrinse.models.evaluation.gate import Gate
    from pixrinse.workers.runtime.settings import read_settings

    if attack and no_attacks:
        raise typer.BadParameter("--attack and --no-attacks exclude each other.")
    sampling = {"samples": certify_samples, "alpha": certify_alpha, "purifier": certify_purifier}
    sampling = {option: value for option, value in sampling.items() if value is not None}
    options = {"purifiers": purifier, "limit": limit, "seed": seed, "votes": votes, "batch": batch}
    attacks = [] if no_attacks else attack or None
    spec = build_spec(attacks, certify=sampling or certify, trust_labels=trust_labels, **options)
    if fail_under and spec.certify and attacks is None:
        raise typer.BadParameter("--fail-under judges attacks. Name one with --attack.")
    labels = {"split": split, "label_column": label_column, "first_index": first_index, "labels_from": labels_from}
    reading = checked(UploadOptions, name=name, **labels).named_after(source.resolve().name)
    run, settings = EvaluationRun(source, reading, spec, out, images), read_settings()
    out.mkdir(parents=True, exist_ok=True)
    with reports.recording_failure(out):
        old = reports.load_report(baseline) if baseline else None  # First, as the new report may take its place.
        report = evaluate_there(url, settings, run) if url else evaluate_here(settings, run)
        reports.show_report(report)
        typer.echo(f"The report is {out / 'report.html'}")
        comparison = compare(old, report) if old else None
    if comparison:
        reports.show_comparison(comparison)
    checks = Gate(fail_under, trust_labels, allow_unlabelled).checks(report, comparison)
    reports.save_for_ci(out, report, checks, comparison)
    reports.enforce(checks)
