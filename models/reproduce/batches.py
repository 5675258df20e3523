"""Inference on data that is already on the device."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from pixrinse.models.attacks.victim import Goal
from pixrinse.models.purifiers.base import Purifier


def purify(purifier: Purifier, images: Tensor, strength: Tensor | None = None) -> Tensor:
    """With fresh noise. A grey image is repeated to three channels, and their mean comes back."""
    noise = purifier.fresh_noise(images)
    colour = in_colour(images)
    purified: Tensor = purifier(colour, noise) if strength is None else purifier.at_strength(colour, noise, strength)
    return purified.mean(1, keepdim=True) if images.shape[1] == 1 else purified


@torch.no_grad()
def in_batches(function: Callable[..., Tensor], *tensors: Tensor, size: int | None = None) -> Tensor:
    """Without gradients. A CPU is quickest within its cache."""
    size = size or (2500 if tensors[0].is_cuda else 125)
    return torch.cat([function(*batch) for batch in zip(*(tensor.split(size) for tensor in tensors), strict=True)])


def attacked_in_batches(
    attack: Callable[[Tensor, Goal], Tensor], images: Tensor, goal: Goal, size: int | None = None
) -> Tensor:
    @torch.enable_grad()
    def one_batch(images: Tensor, labels: Tensor) -> Tensor:
        return attack(images, replace(goal, labels=labels))

    return in_batches(one_batch, images, goal.labels, size=size)


def in_colour(images: Tensor) -> Tensor:
    return images.expand(-1, 3, -1, -1)
