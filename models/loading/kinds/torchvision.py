"""torchvision's architectures, for a file of weights."""

import re
from typing import Any

import torchvision
from torch import nn

from pixrinse.models.errors import SetupError
from pixrinse.models.geometry import Geometry, interpolation_like
from pixrinse.models.loading.kinds.base import Found, Kind, Preprocessing, Shape, usual_preprocessing, with_weights
from pixrinse.models.profile import Profile
from pixrinse.models.system.messages import one_line

PREFIX = re.compile(r"^torchvision(\.models)?[/:.]")
# As torchvision builds GoogLeNet and Inception for its published weights, which is where fine-tuning starts.
INCEPTION_OPTIONS = {"transform_input": True, "aux_logits": False, "init_weights": False}


class Torchvision(Kind):
    name = "torchvision"

    def build(self, architecture: str, shape: Shape) -> Found | None:
        name = PREFIX.sub("", architecture)
        if name not in architectures():
            return None
        options: dict[str, Any] = {"num_classes": shape.classes or 2}
        if name in ("googlenet", "inception_v3"):
            options |= INCEPTION_OPTIONS
        if shape.size and name.startswith("vit_"):
            options["image_size"] = shape.size
        preprocessing = usual_preprocessing(shape.size, shape.grey) if shape.size or shape.grey else _published(name)
        return Found(self, name, _create(name, options, shape.grey), preprocessing, options=options)

    def load(self, profile: Profile) -> nn.Module:
        manifest = profile.manifest
        network = _create(manifest.classifier, manifest.classifier_options, manifest.classifier_channels == "grey")
        return with_weights(network, profile)


def architectures() -> list[str]:
    """Those that classify images."""
    return list(torchvision.models.list_models(torchvision.models))


def _create(name: str, options: dict[str, Any], grey: bool) -> nn.Module:
    try:
        network: nn.Module = torchvision.models.get_model(name, **options)
    except (TypeError, ValueError, AssertionError) as error:
        raise SetupError("unknown_model", f"torchvision cannot build {name}: {one_line(error)}") from error
    if grey:  # torchvision has no option for it, so users replace the first convolution.
        first = next(module for module in network.modules() if isinstance(module, nn.Conv2d))
        first.in_channels = 1
        first.weight = nn.Parameter(first.weight[:, :1].clone())
    return network


def _published(name: str) -> Preprocessing:
    """That of the architecture's first published weights. Training scripts copy it, whichever they start from."""
    weights = list(torchvision.models.get_model_weights(name))
    first = next((entry for entry in weights if entry.name == "IMAGENET1K_V1"), weights[0])
    transform = first.transforms()
    size = transform.crop_size[0]
    interpolation = interpolation_like(transform.interpolation.value)
    resize = max(size, transform.resize_size[0])
    geometry = Geometry(size=size, resize=resize, interpolation=interpolation, rounding="nearest")
    return Preprocessing(geometry, "rgb", tuple(transform.mean), tuple(transform.std))
