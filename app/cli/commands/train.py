"""`pixrinse train`."""

import time
from contextlib import suppress
from dataclasses import replace
from enum import StrEnum, auto
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Option

from pixrinse.app.cli.dataset_options import FirstIndex, LabelColumn, LabelsFrom, Split

if TYPE_CHECKING:
    from pixrinse.models.profile import Profile
    from pixrinse.models.training.scores import AccuracyTable
    from pixrinse.models.training.session import TrainingSession

ROUNDS, ROUND_SIZE = 16, 512
CROPS_A_MINUTE = 8  # A round of this many for each minute of a budget leaves a CPU time for ten rounds or so.

cli = typer.Typer()
train = typer.Typer(help="Train a purifier or a classifier on your own images.", no_args_is_help=True)
cli.add_typer(train, name="train")

Data = Annotated[Path, Option(exists=True, help="Images: a folder, zip, tar or .npz. No labels are needed.")]
Out = Annotated[Path, Option(file_okay=False, help="Where the profile and checkpoint go.")]
Minutes = Annotated[float | None, Option(min=0.01, help="Finish in about this long, however few steps that allows.")]
Rounds = Annotated[int | None, Option(min=1, help="Rounds of training.", show_default="16; with --minutes, no limit")]
RoundSize = Annotated[
    int | None, Option(min=1, help="Crops drawn in a round.", show_default="512; fewer in a short run")
]
Passes = Annotated[int, Option(min=1, help="How often each crop is used.")]
Batch = Annotated[int, Option(min=1, help="Crops in a step. Use 64 or more on a GPU.")]
Mirror = Annotated[
    bool | None, Option(help="Turn it off for digits, text and signs.", show_default="as the profile does")
]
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
    minutes: Minutes = None,
    rounds: Rounds = None,
    round_size: RoundSize = None,
    passes: Passes = 8,
    batch: Batch = 8,
    surrogate: Annotated[str, Option(help="The timm model that transfer attacks come from.")] = "resnet18.a1_in1k",
    mirror: Mirror = None,
    adapt: Adapt = True,
    warm_start: WarmStart = False,
    keep: Keep = 0.7,
    width: Annotated[
        int | None, Option(min=1, help="Channels in the generator's first stage.", show_default="8; for 'paper', 32")
    ] = None,
    without: Annotated[list[Part] | None, Option(help="Leave a part out, to see what it contributes.")] = None,
    seed: int = 0,
    split: Split = None,
    label_column: LabelColumn = None,
    first_index: FirstIndex = None,
    labels_from: LabelsFrom = None,
) -> None:
    """Train the pix2pix purifier, for the classifier of PIXRINSE_PROFILE. Repeat the command to resume."""
    session = start(data, out, minutes, split, label_column, first_index, labels_from)
    from pixrinse.models.training.purifier import train_purifier
    from pixrinse.models.training.recipes import pix2pix_recipe
    from pixrinse.models.training.session import Run
    from pixrinse.models.training.trainer import Trainer
    from pixrinse.workers.runtime.settings import read_settings

    base = read_settings().load_profile()
    mirror = may_mirror(base, mirror)
    run = Run(*_length(minutes, rounds, round_size, batch), passes, batch, surrogate, adapt, mirror, seed, warm_start)
    one_size = base.manifest.input.size if base.manifest.classifier_size else None
    trainer = Trainer(base, pix2pix_recipe(recipe, mirror, without or (), width, one_size), run, keep)
    say_done(out, train_purifier(base, trainer, session))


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
    minutes: Minutes = None,
    rounds: Rounds = None,
    round_size: RoundSize = None,
    passes: Passes = 8,
    batch: Batch = 8,
    mirror: Mirror = None,
    adapt: Adapt = True,
    warm_start: WarmStart = False,
    keep: Keep = 1,
    seed: int = 0,
    split: Split = None,
    label_column: LabelColumn = None,
    first_index: FirstIndex = None,
    labels_from: LabelsFrom = None,
) -> None:
    """Train a diffusion purifier, for the classifier of PIXRINSE_PROFILE. Repeat the command to resume."""
    session = start(data, out, minutes, split, label_column, first_index, labels_from)
    from pixrinse.models.training.purifier import PurifierTrainer, train_purifier
    from pixrinse.models.training.recipes import diffusion_recipe
    from pixrinse.models.training.session import Run
    from pixrinse.models.training.trainer import Trainer
    from pixrinse.workers.runtime.settings import read_settings

    if (latent and sigma) or (not latent and strength):
        raise typer.BadParameter("--strength goes with --latent, and --sigma without it.")
    if latent and warm_start:
        raise typer.BadParameter("--warm-start does not go with --latent.")
    largest = parse_epsilon(epsilon)
    session = replace(session, epsilon=largest / 2)
    base = read_settings().load_profile()
    length = _length(minutes, rounds, round_size, batch)
    run = Run(*length, passes, batch, adapt=adapt, vary=may_mirror(base, mirror), seed=seed, warm_start=warm_start)
    trainer: PurifierTrainer
    if latent:
        from pixrinse.models.training.latent import LatentRecipe, LatentTrainer

        trainer = LatentTrainer(base, LatentRecipe(width or 16, attacked, largest), run, strength)
    else:
        trainer = Trainer(base, diffusion_recipe(sigma or 0.2, width or 64, attacked, largest), run, keep)
    say_done(out, train_purifier(base, trainer, session))


def start(
    data: Path,
    out: Path,
    minutes: float | None,
    split: str | None,
    label_column: str | None,
    first_index: int | None,
    labels_from: str | None,
) -> TrainingSession:
    """Starts the clock of --minutes, before the slow imports."""
    started = time.monotonic()
    from pixrinse.app.schemas import checked
    from pixrinse.models.datasets.records import LabelOptions
    from pixrinse.models.training.session import Budget, TrainingSession

    labels = checked(
        LabelOptions, split=split, label_column=label_column, first_index=first_index, labels_from=labels_from
    )
    return TrainingSession(data, out, labels, Budget(minutes, started))


def may_mirror(base: Profile, asked: bool | None) -> bool:
    """A profile whose purifiers were kept from mirroring may be one for digits or text."""
    settings = [spec.settings for spec in base.manifest.purifiers.values()]
    return all(each.get("mirror", True) for each in settings) if asked is None else asked


def say_done(out: Path, scores: AccuracyTable | None) -> None:
    from pixrinse.app.cli.reports import show_table

    if scores:
        show_table(scores.table())
        typer.echo(scores.method())
    typer.echo(f"Done. To serve it, set PIXRINSE_PROFILE to {out.resolve()}")


def _length(minutes: float | None, rounds: int | None, round_size: int | None, batch: int) -> tuple[int, int]:
    """The number of rounds, and their size."""
    from pixrinse.models.training.loop import ENDLESS

    if minutes is None:
        return rounds or ROUNDS, round_size or ROUND_SIZE
    batches = max(2, round(min(CROPS_A_MINUTE * minutes, ROUND_SIZE) / batch))
    return rounds or ENDLESS, round_size or batches * batch


def parse_epsilon(text: str) -> float:
    with suppress(ValueError, ZeroDivisionError):
        value = Fraction(text.replace(" ", ""))
        if Fraction(1, 255) <= value < 1:
            return float(value)
    message = "Pixels run from 0 to 1. Give at least 1/255 and less than 1, such as 4/255 or 0.3."
    raise typer.BadParameter(message, param_hint="--epsilon")
