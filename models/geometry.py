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
    # These are left out of dumps at their defaults, so that a profile without them keeps its fingerprint.
    fit: Fit = Field("crop", exclude_if=lambda fit: fit == "crop")
    fill: tuple[Level, Level, Level] = Field(BLACK, exclude_if=lambda fill: fill == BLACK)  # The colour of padding.
    # How the crop's corner comes to a whole pixel of the scaled image: as in torchvision and timm ("nearest"), or as
    # in transformers ("down"). Without it, the crop is exactly central.
    rounding: Literal["nearest", "down"] | None = Field(None, exclude_if=lambda rounding: rounding is None)

    @model_validator(mode="after")
    def _crop_fits(self) -> Self:
        if self.resize < self.size:
            raise ValueError("resize must be at least size")
        return self


def interpolation_like(name: str) -> Interpolation:
    """The nearest of our filters to one that another library names."""
    known: dict[str, Interpolation] = {"bicubic": "bicubic", "lanczos": "lanczos", "nearest": "nearest"}
    return known.get(name.lower(), "bilinear")


def to_square(image: Image.Image, extent: tuple[float, ...], geometry: Geometry) -> Image.Image:
    """Resamples the part of the image that the classifier sees. With `pad`, that is not square until it is `padded`.

    `extent` is the width and height that the picture covers, which a reduced decode can make fractional.
    """
    if image.size == (geometry.size, geometry.size):
        return image
    left, right, columns = kept_span(extent[0], extent, geometry)
    top, bottom, rows = kept_span(extent[1], extent, geometry)
    interpolation = Image.Resampling[geometry.interpolation.upper()]
    return image.resize((columns, rows), interpolation, (left, top, right, bottom), reducing_gap=3.0)


def padded(image: Image.Image, geometry: Geometry) -> Image.Image:
    """Centres an upright RGB image on a square of the fill colour, unless it is that square already."""
    size = geometry.size
    if image.size == (size, size):
        return image
    square = Image.new("RGB", (size, size), geometry.fill)
    square.paste(image, ((size - image.width) // 2, (size - image.height) // 2))
    return square


def kept_span(side: float, extent: tuple[float, ...], geometry: Geometry) -> tuple[float, float, int]:
    """Where the kept part of one side starts and ends, and how many pixels it becomes."""
    fitted_side = {"crop": min(extent), "squash": side, "pad": max(extent)}[geometry.fit]
    scaled = geometry.resize * side / fitted_side
    if geometry.rounding or scaled <= geometry.size:
        scaled = max(1, round(scaled) if geometry.fit == "pad" else int(scaled + 1e-9))
    if scaled <= geometry.size:
        return 0, side, int(scaled)
    margin = (scaled - geometry.size) / 2
    if geometry.rounding:
        margin = round(margin) if geometry.rounding == "nearest" else int(margin)
    return side * margin / scaled, min(side, side * (margin + geometry.size) / scaled), geometry.size
