"""Decides what a classifier's outputs are called."""

from collections.abc import Callable
from pathlib import Path

from pixrinse.models.datasets.classes import Classes
from pixrinse.models.datasets.contents import survey
from pixrinse.models.datasets.labelling import Labeller
from pixrinse.models.datasets.records import LabelOptions
from pixrinse.models.errors import SetupError
from pixrinse.models.loading.labels import IMAGENET, is_imagenet, read_labels

Names = list[list[str]]  # For each class, the name to show and then any others.


def choose_labels(
    classes: int, file: Path | None, own: list[str] | None, in_data: Callable[[], list[str]]
) -> tuple[Names, str]:
    """The names, and where they come from. `own` are the model's own, and `in_data` gives those of --data."""
    imagenet = read_labels(IMAGENET)
    if file:
        names, origin = read_labels(file), f"named in {file}"
        if len(names) != classes:
            raise SetupError("bad_labels", f"The model has {classes} classes, but {file} names {len(names)}.")
    elif own and len(own) == classes:
        names, origin = [_names_in(line) or [str(index)] for index, line in enumerate(own)], "named by the model"
    elif classes == len(imagenet):
        return imagenet, "taken to be ImageNet's. If they are others, give --labels"
    elif classes == len(imagenet) + 1:
        return [["background"], *imagenet], "taken to be a background class and then ImageNet's. If not, give --labels"
    elif len(found := in_data()) == classes:
        return [[" ".join(_names_in(name))] for name in found], "named as in --data, in alphabetical order"
    else:
        return [[str(index)] for index in range(classes)], "numbered from 0. To name them, give --labels"
    if is_imagenet(names):  # Datasets may then use any of a class's names, or its WordNet id.
        names = [list(dict.fromkeys(given + usual)) for given, usual in zip(names, imagenet, strict=True)]
    return names, origin


def classes_in(data: Path | None, options: LabelOptions) -> list[str]:
    """The classes of labelled images, in the order that torchvision's ImageFolder gives them. Numbers are indices."""
    if data is None:
        return []
    with survey(data, options.split) as contents:
        names = Labeller(contents, options, Classes([], options.first_index)).class_names()
    return [] if all(name.isdecimal() for name in names) else sorted(names)


def _names_in(line: str) -> list[str]:
    return [" ".join(name.split()) for name in line.split(",") if name.strip()]
