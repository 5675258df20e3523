"""What every kind of classifier does."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import nn

from pixrinse.models.errors import SetupError
from pixrinse.models.geometry import Geometry
from pixrinse.models.loading.architectures import put_weights
from pixrinse.models.loading.weightfiles import load_weights, save_weights
from pixrinse.models.networks.classifier import IMAGENET_MEAN, IMAGENET_STD
from pixrinse.models.profile import Channels, Profile

WEIGHTS = "classifier.safetensors"
USUAL_SIZE = 224
USUAL_CROP = 0.875
SMALLEST_CROPPED = 128  # Networks for smaller images are seldom given a crop.


@dataclass(frozen=True)
class Preprocessing:
    """What a network expects of its input. `mean` and `std` are for pixels from 0 to 1, in the order of `channels`."""

    geometry: Geometry
    channels: Channels
    mean: tuple[float, ...]
    std: tuple[float, ...]


@dataclass(frozen=True)
class Shape:
    """What varies between networks of one architecture. None leaves it to the architecture."""

    size: int | None = None
    classes: int | None = None
    grey: bool = False


@dataclass
class Found:
    """A user's classifier, as `pixrinse init` read it."""

    kind: Kind
    name: str
    network: Any
    preprocessing: Preprocessing
    stated: set[str] = field(default_factory=set)  # Which of "geometry" and "colour" the source gave.
    published: bool = False  # Whether `name` alone is enough to fetch these weights.
    options: dict[str, Any] = field(default_factory=dict)  # What `load` needs to build the network again.
    labels: list[str] | None = None  # As the lines of a label file.
    code: dict[str, Path] = field(default_factory=dict)  # Files to copy into the profile, by their names there.
    notes: list[str] = field(default_factory=list)  # What was decided on the user's behalf.


class Kind(ABC):
    """Reads classifiers of one library or format for `pixrinse init`, stores them, and loads them to serve.

    A kind with sources of its own has `read`. One that names architectures for a file of weights has `build`.
    """

    name: str
    plain = False  # As for `Classifier`.
    gradients = True
    one_size = False  # Whether its networks are always given images of the profile's input size.

    def read(self, source: str, size: int | None) -> Found | None:
        """The trained classifier that `source` names, or None if it is not of this kind."""
        return None

    def build(self, architecture: str, shape: Shape) -> Found | None:
        """An untrained classifier, or None if this kind has no such architecture."""
        return None

    def save(self, found: Found, folder: Path) -> str:
        """Writes the weights into a profile's folder, and gives the file's name."""
        save_weights(folder / WEIGHTS, found.network.state_dict(), {})
        return WEIGHTS

    @abstractmethod
    def load(self, profile: Profile) -> nn.Module:
        """The profile's network with its weights: normalised (N, C, H, W) to scores."""


def weights_file(profile: Profile) -> Path:
    manifest = profile.manifest
    if not manifest.classifier_weights:
        raise SetupError("bad_profile", f"A classifier of kind {manifest.classifier_kind} needs classifier_weights.")
    return profile.file(manifest.classifier_weights)


def with_weights(network: nn.Module, profile: Profile) -> nn.Module:
    """Loads the profile's own weights into `network`."""
    path = weights_file(profile)
    tensors, _ = load_weights(path, foreign=True)
    put_weights(network, tensors, f"{path} does not fit {profile.manifest.classifier}", whole=True)
    return network


def usual_preprocessing(size: int | None, grey: bool) -> Preprocessing:
    """That of most PyTorch training scripts, for a source that states none."""
    size = size or USUAL_SIZE
    resize = int(size / USUAL_CROP) if size >= SMALLEST_CROPPED else size
    geometry = Geometry(size=size, resize=resize, interpolation="bilinear", rounding="nearest")
    if grey:
        return Preprocessing(geometry, "grey", (0.0,), (1.0,))
    return Preprocessing(geometry, "rgb", IMAGENET_MEAN, IMAGENET_STD)


def square_side(height: int, width: int) -> int:
    if height != width:
        raise SetupError("unknown_model", f"The model takes {width}x{height} pixels, and pixrinse needs a square.")
    return height
