"""`pixrinse evaluate`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

cli = typer.Typer()


@cli.command()
def evaluate(
    source: Annotated[Path, Argument(exists=True, metavar="FOLDER", help="Images, or a zip, tar or .npz of them.")],
    attack: Annotated[
        list[str] | None,
        Option(help="Such as pgd,threat=adaptive,epsilon=4/255. Repeat it for more. By default, a suite."),
    ] = None,
    purifier: Annotated[list[str] | None, Option(help="Repeat it for more. By default, none and the default.")] = None,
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
    out: Annotated[Path, Option(file_okay=False, help="Where report.html, .json and .csv go.")] = Path("report"),
    images: Annotated[bool, Option("--images", help="Save the attacked images too.")] = False,
    fail_under: Annotated[
        float, Option(min=0, max=1, help="Exit with 3 if a purifier's worst-case accuracy is under this share.")
    ] = 0,
) -> None:
    """Attack your images, and report how much each purifier helps.

    If a local run is interrupted, repeat the command to resume it.
    """
    from pixrinse.app.cli.evaluate import build_spec, evaluate_here, evaluate_there, lowest_accuracy, table
    from pixrinse.workers.runtime.settings import read_settings

    sampling = {"samples": certify_samples, "alpha": certify_alpha, "purifier": certify_purifier}
    sampling = {name: value for name, value in sampling.items() if value is not None}
    options = {"purifiers": purifier, "limit": limit, "seed": seed, "votes": votes, "batch": batch}
    spec = build_spec(attack or [], certify=sampling or certify, **options)
    if fail_under and spec.certify and not attack:
        raise typer.BadParameter("--fail-under judges attacks. Name one with --attack.")
    out.mkdir(parents=True, exist_ok=True)
    arguments = read_settings(), source, spec, out, images
    progress = evaluate_there(url, *arguments) if url else evaluate_here(*arguments)
    typer.echo(f"{table(progress)}\nThe report is {out / 'report.html'}")
    if fail_under and (lowest := lowest_accuracy(progress)) < fail_under:
        typer.echo(f"The worst-case accuracy, {lowest:.1%}, is under {fail_under:.1%}.", err=True)
        raise typer.Exit(3)
