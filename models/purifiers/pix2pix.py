"""IDP (Rui and Gong, 2023): interpolation, a Wiener filter and a Pix2Pix generator, with noise added."""

from typing import Annotated

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, validate_call
from torch import Tensor, nn
from torch.nn import functional as F

from pixrinse.models.networks.unet import UNet
from pixrinse.models.networks.wiener import WienerFilter
from pixrinse.models.profile import Strict
from pixrinse.models.purifiers.base import Purifier

Side = Annotated[int, Field(gt=0, multiple_of=8)]

# The share of a zoom's spare pixels that lie before the window. A central window would leave the middle of the image,
# where its subject is, on the same grid of patches or strides as the attack.
WINDOW_PLACE = 0.75


class FirstLook(Strict):
    size: Side
    noise: NonNegativeFloat = 1  # As a multiple of the full look's.
    margin: PositiveFloat  # It answers alone if its top logit leads by this much.


class Look(Purifier):
    """Resamples an image to one size, adds noise, filters it, and lets the generator correct the result."""

    tunable = True

    def __init__(self, wiener: WienerFilter, generator: nn.Module | None, mirror: bool, zoom: float) -> None:
        super().__init__(wiener.size)
        self.wiener = wiener
        self.generator = generator
        self.mirror = mirror
        self.zoom = zoom
        self.noise_shape = (3, self.size, self.size)
        self.random = wiener.adds_noise

    def forward(self, images: Tensor, noise: Tensor) -> Tensor:
        return self.generate(self.wiener(images, noise)).clamp(0, 1)

    def generate(self, denoised: Tensor) -> Tensor:
        if self.generator is None:
            return denoised
        correction: Tensor = self.generator((denoised - 0.5).contiguous(memory_format=torch.channels_last))
        return denoised + 0.1 * correction.float()

    def target(self, clean: Tensor) -> Tensor:
        side, window = _zoomed(self.size, self.zoom)
        resized = _bicubic(clean, side, side)[..., window, window].clamp(0, 1)
        return resized.flip(-1) if self.mirror else resized


class Pix2Pix(Look):
    """The full look, and optionally a smaller first look that shares its generator.

    Resampling breaks most of an attack, but is easy to anticipate. The noise is what holds, so no image can lower it.
    """

    @validate_call
    def __init__(
        self,
        input_size: int,
        *,
        size: Side,
        luma_noise: NonNegativeFloat,
        chroma_noise: NonNegativeFloat,
        mirror: bool,
        width: NonNegativeInt,  # With 0 there is no generator. That and `wiener` are for ablations.
        wiener: bool = True,
        first_look: FirstLook | None = None,
        zoom: Annotated[float, Field(ge=1, le=2)] = 1,  # The image is enlarged by this much more, and cropped.
    ) -> None:
        def resampling_filter(side: int, share: float) -> WienerFilter:
            enlarged, window = _zoomed(side, zoom)
            rows = _bicubic(torch.eye(input_size)[None, None], enlarged, input_size)[0, 0, window]
            columns = rows.flip(0) if mirror else rows
            sigma = share * torch.tensor([luma_noise, chroma_noise, chroma_noise])
            return WienerFilter(rows, columns, sigma, wiener)

        super().__init__(resampling_filter(size, 1), UNet(width) if width else None, mirror, zoom)
        self.first_wiener = None
        if first_look:
            if first_look.size > size:
                raise ValueError("first_look.size must be at most size")
            self.first_wiener = resampling_filter(first_look.size, first_look.noise)
            self.margin = first_look.margin

    def first_look(self) -> Look | None:
        # Made at each call, so that the generator is stored once and can be swapped for a fused one.
        return None if self.first_wiener is None else Look(self.first_wiener, self.generator, self.mirror, self.zoom)


def _zoomed(size: int, zoom: float) -> tuple[int, slice]:
    """The side of the enlarged image, and the `size` rows or columns of it that are kept."""
    side = round(size * zoom)
    start = round(WINDOW_PLACE * (side - size))
    return side, slice(start, start + size)


def _bicubic(images: Tensor, height: int, width: int) -> Tensor:
    return F.interpolate(images, (height, width), mode="bicubic", antialias=True)
