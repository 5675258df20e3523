"""Stable Diffusion's autoencoder, between pixels in [0, 1] and scaled latents."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

# Each tap of a transposed convolution, as a sum of the taps of a 3x3 one that follows a nearest-neighbour doubling.
TAPS = torch.tensor([[0.0, 0, 1], [0, 1, 1], [1, 1, 0], [1, 0, 0]])


class Autoencoder(nn.Module):
    """Takes and gives images of `size`, and works at `resolution`. Only the network runs in half precision."""

    def __init__(self, vae: Any, size: int, resolution: int) -> None:
        super().__init__()
        factor = reduction(vae)
        if resolution % factor:
            raise ValueError(f"resolution must be a multiple of {factor}")
        self.vae = vae
        self.size = size
        self.resolution = resolution
        self.latent_shape = (vae.config.latent_channels, resolution // factor, resolution // factor)

    def forward(self, images: Tensor, noise: Tensor) -> Tensor:
        """The latents: the draw from the encoder's distribution that `noise` picks."""
        mean, deviation = self.distribution(images)
        latents: Tensor = (mean + deviation * noise) * self.vae.config.scaling_factor
        return latents

    def decode(self, latents: Tensor) -> Tensor:
        return to_unit_range(self.rebuild(latents / self.vae.config.scaling_factor))

    def distribution(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and standard deviation of the unscaled latents."""
        posterior = self.vae.encode(self._narrow(_resize(2 * images - 1, self.resolution))).latent_dist
        return posterior.mean.float(), posterior.std.float()

    def rebuild(self, unscaled: Tensor) -> Tensor:
        """Images that run from about -1 to 1."""
        return _resize(self.vae.decode(self._narrow(unscaled)).sample.float(), self.size)

    def fuse_upsampling(self) -> None:
        """The same function, with 4 multiplications in place of 9 in the decoder's three costliest layers."""
        for block in self.vae.decoder.up_blocks:
            for layer in block.upsamplers or ():
                fused = nn.ConvTranspose2d(layer.channels, layer.out_channels, 4, stride=2, padding=1, device="meta")
                kernel = (TAPS @ layer.conv.weight.float() @ TAPS.T).transpose(0, 1)
                fused.weight, fused.bias = nn.Parameter(self._narrow(kernel), requires_grad=False), layer.conv.bias
                layer.conv, layer.use_conv_transpose = fused, True

    def _narrow(self, values: Tensor) -> Tensor:
        return values.to(self.vae.dtype, memory_format=torch.channels_last)


def reduction(vae: Any) -> int:
    """How many pixels a latent spans, each way."""
    return int(2 ** (len(vae.config.block_out_channels) - 1))


def _resize(images: Tensor, size: int) -> Tensor:
    return images if images.shape[-1] == size else F.interpolate(images, size, mode="bicubic", antialias=True)


def to_unit_range(values: Tensor) -> Tensor:
    """From [-1, 1] to [0, 1]. An overflow becomes NaN, which engines refuse: clamping alone would make it a colour."""
    return (values / 2 + 0.5).clamp(0, 1) + 0 * values
