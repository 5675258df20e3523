"""`pixrinse train classifier`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from pixrinse.app.cli.commands.train import Minutes, Mirror, may_mirror, say_done, start, train
from pixrinse.app.cli.dataset_options import FirstIndex, LabelColumn, LabelledData, LabelsFrom, Split

EPOCHS = 10

cli = typer.Typer()


@train.command()
def classifier(
    data: LabelledData,
    out: Annotated[Path, Option(file_okay=False, help="Where the profile and checkpoints go.")] = Path("classifier"),
    model: Annotated[str | None, Option(help="Any timm model. By default, resnet50.a1_in1k.")] = None,
    pretrained: Annotated[bool, Option(help="Start from the model's published weights.")] = True,
    size: Annotated[int | None, Option(min=8, max=1024, help="The input size. By default, the model's.")] = None,
    enlarge: Annotated[
        int | None, Option(min=8, max=1024, help="Resize to this inside the classifier. It helps with tiny images.")
    ] = None,
    purifier: Annotated[
        str | None, Option(help="Also train on images purified by this purifier of PIXRINSE_PROFILE, and serve it.")
    ] = None,
    surrogate: Annotated[
        str | None, Option(help="Also train this timm model, for transfer attacks. They default to resnet18.a1_in1k.")
    ] = None,
    minutes: Minutes = None,
    epochs: Annotated[
        int | None, Option(min=1, help="Passes over the data.", show_default="10; with --minutes, no limit")
    ] = None,
    batch: Annotated[int, Option(min=2)] = 32,
    learning_rate: Annotated[float, Option(min=1e-8, max=1, help="AdamW's peak. Transformers want about 1e-4.")] = 5e-4,
    holdout: Annotated[float, Option(min=0, max=0.5, help="The share of each class that is only scored.")] = 0.1,
    mirror: Mirror = None,
    seed: Annotated[int, Option(min=0, max=2**32)] = 0,
    split: Split = None,
    label_column: LabelColumn = None,
    first_index: FirstIndex = None,
    labels_from: LabelsFrom = None,
) -> None:
    """Train a classifier on your own classes, and write a profile that serves it. Repeat the command to resume."""
    session = start(data, out, minutes, split, label_column, first_index, labels_from)
    from pixrinse.models.training.classifier import ClassifierOptions, train_classifier
    from pixrinse.models.training.loop import ENDLESS, Schedule
    from pixrinse.workers.runtime.settings import read_settings

    base = read_settings().load_profile()
    options = ClassifierOptions(
        model, pretrained, size, enlarge, purifier, surrogate, holdout, may_mirror(base, mirror), seed
    )
    schedule = Schedule(epochs or (ENDLESS if minutes else EPOCHS), batch, learning_rate)
    say_done(out, train_classifier(base, session, options, schedule, typer.echo))
    if not purifier:
        typer.echo("It is undefended so far. With that setting, `pixrinse train pix2pix` adds a purifier.")
