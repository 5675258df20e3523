"""Total-variation minimisation, by Chambolle's projection algorithm (2004)."""

import torch
from pydantic import PositiveFloat, PositiveInt, validate_call
from torch import Tensor
from torch.nn import functional as F

from pixrinse.models.purifiers.base import Purifier


class TotalVariation(Purifier):
    @validate_call
    def __init__(self, input_size: int, *, weight: PositiveFloat = 0.1, iterations: PositiveInt = 20) -> None:
        super().__init__(input_size)
        self.smoothing = weight
        self.iterations = iterations

    def forward(self, images: Tensor, noise: Tensor) -> Tensor:
        down, across, smooth = torch.zeros_like(images), torch.zeros_like(images), images
        for _ in range(self.iterations):
            dy, dx = F.pad(smooth.diff(dim=2), (0, 0, 0, 1)), F.pad(smooth.diff(dim=3), (0, 1))
            damping = 1 + (dy**2 + dx**2 + 1e-12).sqrt() / (4 * self.smoothing)
            down, across = (down + dy / 4) / damping, (across + dx / 4) / damping
            smooth = images + F.pad(down, (0, 0, 1, 0)).diff(dim=2) + F.pad(across, (1, 0)).diff(dim=3)
        return smooth.clamp(0, 1)
