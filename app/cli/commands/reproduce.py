"""`pixrinse reproduce`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

cli = typer.Typer()
reproduce = typer.Typer(help="Run a paper's experiments, with its defence beside ours.", no_args_is_help=True)
cli.add_typer(reproduce, name="reproduce")

Data = Annotated[
    Path | None,
    Option(
        exists=True,
        file_okay=False,
        help="A folder with files such as mnist-train.npz and mnist-test.npz, or one that torchvision downloaded to. "
        "Without it, the data is downloaded.",
    ),
]
Quick = Annotated[bool, Option("--quick", help="Train briefly and test on a sample, in a few minutes.")]


@reproduce.command()
def diffusion_guard(
    data: Data = None,
    out: Annotated[Path, Option(file_okay=False, help="Where the stages and results go.")] = Path("diffusion-guard"),
    quick: Quick = False,
    validation: Annotated[
        bool, Option("--validation", help="Score on held-out training images, to compare recipes.")
    ] = False,
    seed: int = 0,
) -> None:
    """Defend an MNIST classifier against the four attacks of arXiv 2405.01838. Repeat the command to resume."""
    from pixrinse.models.reproduce.guard.experiment import FULL, QUICK, reproduce_guard

    typer.echo(reproduce_guard(data, out, QUICK if quick else FULL, validation, seed).markdown())
    typer.echo(f"Saved as results.md and results.json in {out}", err=True)
