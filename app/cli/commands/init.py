"""`pixrinse init`."""

import math
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from pixrinse.app.cli.dataset_options import FirstIndex, LabelColumn, LabelsFrom, Split

cli = typer.Typer()

SOURCE = "A timm name, a Hugging Face repository or folder, an ONNX file, or a file of weights."
ARCHITECTURE = "For a file of weights: a timm or torchvision name, or package.module:factory."


@cli.command()
def init(
    source: Annotated[str, Argument(metavar="SOURCE", help=SOURCE)],
    out: Annotated[Path, Option(file_okay=False, help="A new or empty folder for the profile.")],
    architecture: Annotated[str | None, Option(help=ARCHITECTURE)] = None,
    key: Annotated[str | None, Option(help="Which copy of the weights to take, if the file holds several.")] = None,
    labels: Annotated[Path | None, Option(exists=True, help="The classes' names, in the order of the outputs.")] = None,
    size: Annotated[int | None, Option(min=8, max=1024, help="The side of the square that the model takes.")] = None,
    resize: Annotated[int | None, Option(min=8, max=2048, help="What images are scaled to, before the crop.")] = None,
    fit: Annotated[Literal["crop", "squash", "pad"] | None, Option(help="How an image becomes square.")] = None,
    fill: Annotated[str | None, Option(metavar="R,G,B", help="The colour of padding, from 0 to 255.")] = None,
    interpolation: Literal["bicubic", "bilinear", "lanczos", "nearest"] | None = None,
    channels: Literal["rgb", "bgr", "grey"] | None = None,
    white: Annotated[
        int | None, Option("--range", min=1, max=255, help="The value of white before normalisation: 1 or 255.")
    ] = None,
    mean: Annotated[str | None, Option(metavar="A,B,C", help="In the order of the model's channels.")] = None,
    std: Annotated[str | None, Option(metavar="A,B,C", help="The deviation, likewise.")] = None,
    mirror: Annotated[
        bool | None, Option(help="Whether the purifier may flip images. Never for digits, text and signs.")
    ] = None,
    name: Annotated[str | None, Option(help="What answers call the profile. By default, the model's name.")] = None,
    version: Annotated[str, Option(help="The profile's version, which answers carry too.")] = "1",
    data: Annotated[Path | None, Option(exists=True, help="Labelled images, to check the accuracy on.")] = None,
    limit: Annotated[int, Option(min=1, help="How many of those to use.")] = 100,
    split: Split = None,
    label_column: LabelColumn = None,
    first_index: FirstIndex = None,
    labels_from: LabelsFrom = None,
) -> None:
    """Write a profile that serves your own classifier behind the shipped purifier."""
    from pixrinse.app.cli.terminal import printable
    from pixrinse.app.schemas import checked
    from pixrinse.models.datasets.records import LabelOptions
    from pixrinse.models.init.create import InitOptions, create_profile
    from pixrinse.models.init.preprocessing import Overrides

    overrides = Overrides(
        size=size,
        resize=resize,
        fit=fit,
        fill=_numbers(fill, "--fill"),
        interpolation=interpolation,
        channels=channels,
        range=white,
        mean=_numbers(mean, "--mean"),
        std=_numbers(std, "--std"),
    )
    label_options = checked(
        LabelOptions, split=split, label_column=label_column, first_index=first_index, labels_from=labels_from
    )
    options = InitOptions(
        source, architecture, key, labels, overrides, mirror, name, version, data, label_options, limit
    )
    profile = create_profile(options, out, lambda topic, line: typer.echo(f"{topic:<10} {printable(line)}"))
    if not data:
        typer.echo("Wrong preprocessing gives wrong answers and no error. --data checks it on labelled images.")
    typer.echo(f"Done. To serve it, set PIXRINSE_PROFILE to {profile.folder}")


def _numbers(text: str | None, option: str) -> tuple[float, ...] | None:
    """Takes them as they are copied from a script, brackets and all."""
    if text is None:
        return None
    try:
        numbers = tuple(float(word) for word in text.strip("[]() ").replace(",", " ").split())
    except ValueError:
        numbers = ()
    if not numbers or not all(map(math.isfinite, numbers)):
        raise typer.BadParameter("Give one number, or three with commas between.", param_hint=option)
    return numbers
