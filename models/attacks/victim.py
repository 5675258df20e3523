"""The model as an attacker sees it."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

Model = Callable[[Tensor], Tensor]  # Images to logits. It may be random.


@dataclass(frozen=True)
class Victim:
    model: Model
    draws: int = 1

    def gradient(self, images: Tensor, loss: Callable[[Tensor], Tensor]) -> Tensor:
        """Of a loss on the logits, averaged one draw at a time, so that memory does not grow with the draws."""
        images = images.detach().requires_grad_()
        total = torch.zeros_like(images)
        for _ in range(self.draws):
            total += torch.autograd.grad(loss(self.model(images)).sum(), images)[0]
        return total / self.draws


def with_random_geometry(model: Model, generator: torch.Generator) -> Model:
    """Each call sees a random mirror and resize: from 144 to 256 pixels, for an input of 224."""

    def transformed(images: Tensor) -> Tensor:
        side = images.shape[-1]
        size = int(torch.randint(side * 9 // 14, side * 8 // 7 + 1, (), generator=generator))
        if torch.rand((), generator=generator) < 0.5:
            images = images.flip(-1)
        return model(F.interpolate(images, (size, size), mode="bilinear", antialias=True))

    return transformed
