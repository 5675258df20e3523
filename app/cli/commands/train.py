"""`pixrinse train`."""

from contextlib import suppress
from enum import StrEnum, auto
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Option

cli = typer.Typer()
train = typer.Typer(help="Train a purifier or a classifier on your own images.", no_args_is_help=True)
cli.add_typer(train, name="train")

Data = Annotated[Path, Option(exists=True, help="Images: a folder, zip, tar or .npz. No labels are needed.")]
Out = Annotated[Path, Option(file_okay=False, help="Where the profile and checkpoint go.")]
Rounds = Annotated[int, Option(min=1, help="Rounds of training. An interrupted run resumes from the last one saved.")]
RoundSize = Annotated[int, Option(min=1, help="Crops drawn in a round.")]
Passes = Annotated[int, Option(min=1, help="How often each crop is used.")]
Batch = Annotated[int, Option(min=1, help="Crops in a step. Use 64 or more on a GPU.")]
Mirror = Annotated[bool, Option(help="Turn it off for digits, text and signs.")]
Adapt = Annotated[bool, Option(help="Also fit the classifier's first layers and batch norms to purified images.")]
WarmStart = Annotated[bool, Option("--warm-start", help="Go on from the profile's weights, not from nothing.")]
Keep = Annotated[float, Option(min=0, max=1, help="The share of that change to serve.")]


class Part(StrEnum):
    noise = auto()
    first_look = "first-look"
    resampling = auto()
    wiener = auto()
    generator = auto()
    discriminator = auto()


@train.command()
def pix2pix(
    data: Data,
    out: Out = Path("trained"),
    recipe: Annotated[
        Literal["default", "paper"], Option(help="'paper' is IDP as published, which does not defend.")
    ] = "default",
    rounds: Rounds = 16,
    round_size: RoundSize = 512,
    passes: Passes = 8,
    batch: Batch = 8,
    surrogate: Annotated[str, Option(help="The timm model that transfer attacks come from.")] = "resnet18.a1_in1k",
    mirror: Mirror = True,
    adapt: Adapt = True,
    warm_start: WarmStart = False,
    keep: Keep = 0.7,
    width: Annotated[
        int | None, Option(min=1, help="Channels in the generator's first stage.", show_default="8; for 'paper', 32")
    ] = None,
    without: Annotated[list[Part] | None, Option(help="Leave a part out, to see what it contributes.")] = None,
    seed: int = 0,
) -> None:
    """Train the pix2pix purifier, for the classifier of PIXRINSE_PROFILE. Repeat the command to resume."""
    from pixrinse.models.training.purifier import train_purifier
    from pixrinse.models.training.recipes import pix2pix_recipe
    from pixrinse.models.training.trainer import Run
    from pixrinse.workers.runtime.settings import read_settings

    run = Run(rounds, round_size, passes, batch, surrogate, adapt, mirror, seed, warm_start)
    chosen = pix2pix_recipe(recipe, mirror, without or [], width)
    train_purifier(read_settings().load_profile(), data, out, chosen, run, keep)
    say_done(out)


@train.command()
def diffusion(
    data: Data,
    out: Out = Path("trained"),
    latent: Annotated[bool, Option("--latent", help="Train a small Stable Diffusion, for the sd purifier.")] = False,
    sigma: Annotated[
        float | None, Option(min=0.01, max=2, help="The default noise level, where white is 1.", show_default="0.2")
    ] = None,
    strength: Annotated[
        float | None, Option(min=0.001, max=1, help="With --latent, the default strength.", show_default="0.2")
    ] = None,
    attacked: Annotated[float, Option(min=0, max=1, help="The share of each batch that is attacked.")] = 0.5,
    epsilon: Annotated[str, Option(help="The largest size of those attacks, such as 4/255 or 0.3.")] = "8/255",
    width: Annotated[
        int | None, Option(min=8, help="Channels in the network's first stage.", show_default="64; with --latent, 16")
    ] = None,
    rounds: Rounds = 16,
    round_size: RoundSize = 512,
    passes: Passes = 8,
    batch: Batch = 8,
    mirror: Mirror = True,
    adapt: Adapt = True,
    warm_start: WarmStart = False,
    keep: Keep = 1,
    seed: int = 0,
) -> None:
    """Train a diffusion purifier, for the classifier of PIXRINSE_PROFILE. Repeat the command to resume."""
    from pixrinse.models.training.purifier import train_purifier
    from pixrinse.models.training.recipes import diffusion_recipe
    from pixrinse.models.training.trainer import Run
    from pixrinse.workers.runtime.settings import read_settings

    if sigma if latent else strength:
        raise typer.BadParameter("--strength goes with --latent, and --sigma without it.")
    if latent and warm_start:
        raise typer.BadParameter("--warm-start does not go with --latent.")
    base, size = read_settings().load_profile(), _fraction(epsilon)
    run = Run(rounds, round_size, passes, batch, adapt=adapt, vary=mirror, seed=seed, warm_start=warm_start)
    if latent:
        from pixrinse.models.training.latent import LatentRecipe, train_latent

        train_latent(base, data, out, LatentRecipe(width or 16, attacked, size), run, strength)
    else:
        train_purifier(base, data, out, diffusion_recipe(sigma or 0.2, width or 64, attacked, size), run, keep)
    say_done(out)


def say_done(out: Path) -> None:
    typer.echo(f"Done. To serve it, set PIXRINSE_PROFILE to {out.resolve()}")


def _fraction(text: str) -> float:
    with suppress(ValueError, ZeroDivisionError):
        if 0 < (value := Fraction(text.replace(" ", ""))) <= 1:
            return float(value)
    raise typer.BadParameter("Give a number above 0 and up to 1, such as 4/255 or 0.3.", param_hint="--epsilon")
