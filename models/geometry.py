"""How an image of any shape becomes the square that a classifier takes."""

from typing import Annotated, Literal, Self

from PIL import Image
from pydantic import BaseModel, ConfigDict, Field, PositiveInt, model_validator

Fit = Literal["crop", "squash", "pad"]
Interpolation = Literal["bicubic", "bilinear", "lanczos", "nearest"]
Level = Annotated[int, Field(ge=0, le=255)]

BLACK = (0, 0, 0)


class Geometry(BaseModel):
    """The image is scaled to `resize` pixels, and the central square of `size` is kept.

    `fit` says what is scaled to `resize`: the short side (crop), both sides (squash), or the long side (pad).
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    size: PositiveInt
    resize: PositiveInt
    interpolation: Interpolation = "bicubic"
    # These two are left out of dumps at their defaults, so that a profile without them keeps its fingerprint.
    fit: Fit = Field("crop", exclude_if=lambda fit: fit == "crop")
    fill: tuple[Level, Level, Level] = Field(BLACK, exclude_if=lambda fill: fill == BLACK)  # The colour of padding.

    @model_validator(mode="after")
    def _crop_fits(self) -> Self:
        if self.resize < self.size:
            raise ValueError("resize must be at least size")
        return self


def to_square(image: Image.Image, extent: tuple[float, ...], geometry: Geometry) -> Image.Image:
    """Resamples the part of the image that the classifier sees. With `pad`, that is not square until it is `padded`.

    `extent` is the width and height that the picture covers, which a reduced decode can make fractional.
    """
    if image.size == (geometry.size, geometry.size):
        return image
    width, height = extent
    kept_width, columns = _kept(width, extent, geometry)
    kept_height, rows = _kept(height, extent, geometry)
    box = ((width - kept_width) / 2, (height - kept_height) / 2, (width + kept_width) / 2, (height + kept_height) / 2)
    return image.resize((columns, rows), Image.Resampling[geometry.interpolation.upper()], box, reducing_gap=3.0)


def padded(image: Image.Image, geometry: Geometry) -> Image.Image:
    """Centres an upright RGB image on a square of the fill colour, unless it is that square already."""
    size = geometry.size
    if image.size == (size, size):
        return image
    square = Image.new("RGB", (size, size), geometry.fill)
    square.paste(image, ((size - image.width) // 2, (size - image.height) // 2))
    return square


def _kept(side: float, extent: tuple[float, ...], geometry: Geometry) -> tuple[float, int]:
    """How much of one side of the image is kept, and how many pixels that becomes."""
    scaled_side = {"crop": min(extent), "squash": side, "pad": max(extent)}[geometry.fit]
    kept = scaled_side * geometry.size / geometry.resize
    if kept <= side:
        return kept, geometry.size
    return side, max(1, round(geometry.size * side / kept))
