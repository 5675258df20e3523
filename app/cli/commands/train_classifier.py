"""`pixrinse train classifier`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from pixrinse.app.cli.commands.train import train

cli = typer.Typer()


@train.command()
def classifier(
    data: Annotated[Path, Option(exists=True, help="Class folders, images with a labels.csv, or a zip, tar or .npz.")],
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
    epochs: Annotated[int, Option(min=1, help="Passes over the data. Checkpoints fall between them.")] = 10,
    batch: Annotated[int, Option(min=2)] = 32,
    learning_rate: Annotated[float, Option(min=1e-8, max=1, help="AdamW's peak. Transformers want about 1e-4.")] = 5e-4,
    holdout: Annotated[float, Option(min=0, max=0.5, help="The share of each class that is only scored.")] = 0.1,
    mirror: Annotated[bool, Option(help="Train on mirror images too. Turn it off for digits, text and signs.")] = True,
    seed: Annotated[int, Option(min=0, max=2**32)] = 0,
) -> None:
    """Train a classifier on your own classes, and write a profile that serves it. Repeat the command to resume."""
    from pixrinse.models.training.classifier import Job, train_classifier
    from pixrinse.models.training.loop import Schedule
    from pixrinse.workers.runtime.settings import read_settings

    job = Job(model, pretrained, size, enlarge, purifier, surrogate, holdout, mirror, seed)
    schedule = Schedule(epochs, batch, learning_rate)
    train_classifier(read_settings().load_profile(), data, out, job, schedule, typer.echo)
    typer.echo(f"Done. To use it, set PIXRINSE_PROFILE to {out.resolve()}")
    if not purifier:
        typer.echo("It is undefended so far. With that setting, `pixrinse train pix2pix` adds a purifier.")
