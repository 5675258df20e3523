"""`pixrinse train`."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Option

cli = typer.Typer()
train = typer.Typer(help="Train a purifier or a classifier on your own images.", no_args_is_help=True)
cli.add_typer(train, name="train")


@train.command()
def pix2pix(
    data: Annotated[Path, Option(exists=True, file_okay=False, help="A folder of images. No labels are needed.")],
    out: Annotated[Path, Option(file_okay=False, help="Where the profile and checkpoint go.")] = Path("trained"),
    recipe: Annotated[
        Literal["default", "paper"], Option(help="'paper' is IDP as published, which does not defend.")
    ] = "default",
    rounds: Annotated[int, Option(min=1, help="Rounds of training. A checkpoint follows each.")] = 16,
    round_size: Annotated[int, Option(min=1, help="Crops drawn in a round. Each is seen 8 times.")] = 512,
    surrogate: Annotated[str, Option(help="The timm model that transfer attacks come from.")] = "resnet18.a1_in1k",
    mirror: Annotated[bool, Option(help="Turn it off for digits, text and signs.")] = True,
    adapt: Annotated[bool, Option(help="Also fit the classifier's batch norms to purified images.")] = True,
    seed: int = 0,
) -> None:
    """Train the pix2pix purifier, for the classifier of PIXRINSE_PROFILE. Repeat the command to resume."""
    from pixrinse.models.training.pix2pix import Run, train_pix2pix
    from pixrinse.workers.settings import read_settings

    run = Run(recipe, rounds, round_size, surrogate, mirror, adapt, seed)
    train_pix2pix(read_settings().load_profile(), data, out, run)
    typer.echo(f"Done. To serve it, set PIXRINSE_PROFILE to {out.resolve()}")
