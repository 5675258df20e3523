"""Non-local means (Buades et al., 2005): each pixel becomes an average of those whose surroundings look alike."""

from itertools import product

import torch
from pydantic import PositiveFloat, PositiveInt, validate_call
from torch import Tensor
from torch.nn import functional as F

from pixrinse.models.purifiers.base import Purifier

PATCH = 5


class NonLocalMeans(Purifier):
    @validate_call
    def __init__(self, input_size: int, *, h: PositiveFloat = 0.08, radius: PositiveInt = 3) -> None:
        super().__init__(input_size)
        self.h = h
        self.radius = radius

    def forward(self, images: Tensor, noise: Tensor) -> Tensor:
        padded = F.pad(images, [self.radius] * 4, "reflect")
        total, weights = torch.zeros_like(images), torch.zeros_like(images[:, :1])
        for top, left in product(range(2 * self.radius + 1), repeat=2):
            shifted = padded[..., top : top + self.size, left : left + self.size]
            errors = F.pad((images - shifted).square().mean(1, keepdim=True), [PATCH // 2] * 4, "replicate")
            weight = torch.exp(-F.avg_pool2d(errors, PATCH, stride=1) / self.h**2)
            total, weights = total + weight * shifted, weights + weight
        return (total / weights).clamp(0, 1)
