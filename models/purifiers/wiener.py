"""The Wiener filter alone, as a baseline."""

import torch
from torch import Tensor

from pixrinse.models.networks.wiener import WienerFilter
from pixrinse.models.purifiers.base import Purifier


class Wiener(Purifier):
    """The filter alone, with no noise added and no resampling."""

    def __init__(self, input_size: int) -> None:
        super().__init__(input_size)
        self.filter = WienerFilter(torch.eye(input_size), torch.eye(input_size), torch.zeros(3))

    def forward(self, images: Tensor, noise: Tensor) -> Tensor:
        filtered: Tensor = self.filter(images, torch.zeros_like(images))
        return filtered.clamp(0, 1)
