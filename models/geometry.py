"""How an image of any shape becomes the square that a classifier takes."""

from typing import Literal, Self

from PIL import Image
from pydantic import BaseModel, ConfigDict, PositiveInt, model_validator


class Geometry(BaseModel):
    """The short side goes to `resize` pixels, and the central square of `size` is kept."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    size: PositiveInt
    resize: PositiveInt
    interpolation: Literal["bicubic", "bilinear"] = "bicubic"

    @model_validator(mode="after")
    def _crop_fits(self) -> Self:
        if self.resize < self.size:
            raise ValueError("resize must be at least size")
        return self


def to_square(image: Image.Image, extent: tuple[float, ...], geometry: Geometry) -> Image.Image:
    """`extent` is the width and height that the picture covers, which a reduced decode can make fractional."""
    size = (geometry.size, geometry.size)
    if image.size == size:
        return image
    width, height = extent
    side = min(extent) * geometry.size / geometry.resize
    box = ((width - side) / 2, (height - side) / 2, (width + side) / 2, (height + side) / 2)
    return image.resize(size, Image.Resampling[geometry.interpolation.upper()], box, reducing_gap=3.0)
