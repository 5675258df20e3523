"""Inference on data that is already on the device."""

from collections.abc import Callable

import torch
from torch import Tensor

from pixrinse.models.purifiers.base import Purifier


def purify(purifier: Purifier, images: Tensor, strength: Tensor | None = None) -> Tensor:
    """With fresh noise. A grey image is repeated to three channels, and their mean comes back."""
    noise = purifier.fresh_noise(images)
    colour = images.expand(-1, 3, -1, -1)
    purified: Tensor = purifier(colour, noise) if strength is None else purifier.at_strength(colour, noise, strength)
    return purified.mean(1, keepdim=True) if images.shape[1] == 1 else purified


@torch.no_grad()
def in_batches(function: Callable[..., Tensor], *tensors: Tensor, size: int | None = None) -> Tensor:
    """Gradients are off: an attack turns them on with `torch.enable_grad`. A CPU is quickest within its cache."""
    size = size or (2500 if tensors[0].is_cuda else 125)
    return torch.cat([function(*batch) for batch in zip(*(tensor.split(size) for tensor in tensors), strict=True)])
