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
