"""IDP (Rui and Gong, 2023): interpolation, a Wiener filter and a Pix2Pix generator, with noise added."""

from typing import Annotated

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, validate_call
from torch import Tensor
from torch.nn import functional as F

from pixrinse.models.networks.unet import UNet
from pixrinse.models.networks.wiener import WienerFilter
from pixrinse.models.purifiers.base import Purifier
from pixrinse.models.purifiers.grain import grain


class Pix2Pix(Purifier):
    """Resampling breaks most of an attack, but is easy to anticipate. The noise is what holds."""

    tunable = True

    @validate_call
    def __init__(
        self,
        input_size: int,
        *,
        size: PositiveInt,
        luma_noise: NonNegativeFloat,
        chroma_noise: NonNegativeFloat,
        mirror: bool,
        width: NonNegativeInt,  # With 0 there is no generator. That and `wiener` are for ablations.
        wiener: bool = True,
        calm: Annotated[float, Field(gt=0, le=1)] = 1,  # The share of the noise that an image with no grain gets.
    ) -> None:
        super().__init__(input_size)
        if size % 8:
            raise ValueError("size must be a multiple of 8")
        self.size = size
        self.mirror = mirror
        self.calm = calm
        self.noise_shape = (3, size, size)
        self.random = bool(luma_noise or chroma_noise)
        rows = _bicubic(torch.eye(input_size)[None, None], size, input_size)[0, 0]
        sigma = torch.tensor([luma_noise, chroma_noise, chroma_noise])
        self.wiener = WienerFilter(rows, rows.flip(0) if mirror else rows, sigma, wiener)
        self.generator = UNet(width) if width else None

    def forward(self, images: Tensor, noise: Tensor) -> Tensor:
        return self.generate(self.wiener(images, noise, self.noise_share(images))).clamp(0, 1)

    def noise_share(self, images: Tensor) -> Tensor | float:
        return 1 if self.calm == 1 else self.calm + (1 - self.calm) * grain(images)

    def generate(self, denoised: Tensor) -> Tensor:
        if self.generator is None:
            return denoised
        correction: Tensor = self.generator((denoised - 0.5).contiguous(memory_format=torch.channels_last))
        return denoised + 0.1 * correction.float()

    def target(self, clean: Tensor) -> Tensor:
        resized = _bicubic(clean, self.size, self.size).clamp(0, 1)
        return resized.flip(-1) if self.mirror else resized


def _bicubic(images: Tensor, height: int, width: int) -> Tensor:
    return F.interpolate(images, (height, width), mode="bicubic", antialias=True)
