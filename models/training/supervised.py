"""Fits a classifier to labelled images."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pixrinse.models.datasets.labelled import Labelled
from pixrinse.models.networks.classifier import Classifier
from pixrinse.models.tensors import to_images
from pixrinse.models.training.loop import Schedule, fit, mixed_precision

Prepare = Callable[[Tensor, Tensor], Tensor]  # Images and their labels, to what the classifier is shown.


@dataclass(frozen=True)
class Examples:
    count: int
    draw: Callable[[Tensor], tuple[Tensor, Tensor]]  # Indices to images and labels, on the classifier's device.
    mirror: bool  # Whether a mirror image has the same label.

    @classmethod
    def of(cls, data: Labelled, rows: Tensor, device: torch.device, mirror: bool) -> Examples:
        def draw(indices: Tensor) -> tuple[Tensor, Tensor]:
            pixels, labels = rows_of(data, rows[indices.cpu()], device)
            return to_images(pixels), labels

        return cls(len(rows), draw, mirror)

    def in_order(self, batch: int, limit: int) -> Iterator[tuple[Tensor, Tensor]]:
        """The first `limit` of them, in batches."""
        return map(self.draw, torch.arange(min(limit, self.count)).split(batch))


def rows_of(data: Labelled, rows: Tensor, device: torch.device) -> tuple[Tensor, Tensor]:
    """Their pixels and labels."""
    return torch.from_numpy(data.pixels)[rows].to(device), torch.from_numpy(data.labels)[rows].to(device)


def augment(images: Tensor, mirror: bool) -> Tensor:
    """Random crops. A third are also zoomed and turned. The rest move by whole pixels, so stay as sharp as served."""
    size = images.shape[-1]
    angle, zoom, x, y, side, choice = torch.rand(6, len(images), device=images.device) * 2 - 1
    turned = choice > 1 / 3
    angle, zoom = 0.2 * angle * turned, 1 + (0.2 * zoom - 0.1) * turned
    x, y = ((shift * size / 8).round() * 2 / size for shift in (x, y))
    cos, sin = zoom * angle.cos(), zoom * angle.sin()
    theta = torch.stack([cos, -sin, x, sin, cos, y], 1).view(-1, 2, 3)
    grid = F.affine_grid(theta, list(images.shape), align_corners=False)
    images = F.grid_sample(images, grid, padding_mode="reflection", align_corners=False)
    return images.where(side.view(-1, 1, 1, 1) > 0, images.flip(-1)) if mirror else images


def fit_classifier(
    classifier: Classifier,
    examples: Examples,
    schedule: Schedule,
    path: Path,
    prepare: Prepare = lambda images, labels: images,
    notes: dict[str, Any] | None = None,
    seconds: float = math.inf,
) -> None:
    """Trains every layer with `fit`. `prepare` runs in full precision, as it would in service."""
    device, network = classifier.mean.device, classifier.network
    network.to(memory_format=classifier.layout).requires_grad_()

    def loss(batch: Tensor) -> Tensor:
        images, labels = examples.draw(batch)
        with mixed_precision(device, allowed=False):
            shown = prepare(augment(images, examples.mirror), labels).detach()
        with mixed_precision(device, allowed=trains_in_bfloat16(classifier, shown.shape[-1])):
            return F.cross_entropy(classifier(shown), labels)

    fit(classifier, loss, examples.count, schedule, path, notes, _last_layers(network), seconds)
    classifier.requires_grad_(False)


def trains_in_bfloat16(classifier: Classifier, size: int) -> bool:
    """On a CPU, bfloat16 leaves garbage in the gradient of a kernel's taps that reach only padding: on tiny maps."""
    convolutions = [module for module in classifier.modules() if isinstance(module, nn.Conv2d)]
    kernel = max((layer.kernel_size[0] for layer in convolutions if layer.in_channels > 3), default=0)
    return not classifier.mean.is_cpu or (classifier.size or size) >= 16 * (kernel + 1)


def _last_layers(network: Any) -> list[Tensor]:
    """Those of a timm network, which start from nothing and get few steps. A distilled model has two."""
    heads = network.get_classifier() if hasattr(network, "get_classifier") else ()
    return list(nn.ModuleList(heads if isinstance(heads, tuple) else [heads]).parameters())
