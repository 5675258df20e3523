"""A small denoiser that is told the level of the noise."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pixrinse.models.networks.unet import UNet
from pixrinse.models.networks.wiener import WienerFilter


class Denoiser(nn.Module):
    """A U-Net corrects the Wiener filter's estimate. It also sees what the filter took away, and the level itself.

    The level is one more input channel, so that every layer stays a plain convolution, which int8 runs quickly.
    """

    def __init__(self, size: int, width: int) -> None:
        super().__init__()
        self.wiener = WienerFilter(torch.eye(size), torch.eye(size), torch.zeros(3))
        self.unet = UNet(width, inputs=7)

    def forward(self, noisy: Tensor, sigma: Tensor) -> Tensor:
        """`sigma` is (N, 1, 1, 1), in pixel units."""
        with torch.autocast(noisy.device.type, enabled=False):
            filtered = self.wiener.restore(self.wiener.spectrum(noisy), sigma)
        removed = (noisy - filtered) * (0.25 / (sigma + 0.05))
        inputs = torch.cat([2 * filtered - 1, removed, sigma.sqrt().expand_as(noisy[:, :1])], 1)
        size = noisy.shape[-1]
        if size % 8:
            inputs = F.pad(inputs, (0, -size % 8, 0, -size % 8))
        correction: Tensor = self.unet(inputs.contiguous(memory_format=torch.channels_last))[..., :size, :size]
        return filtered + 0.2 * correction.float()
