"""Encodes PIL images and arrays. Only a program that passes one needs Pillow and NumPy."""

import io
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from pixrinse.models.arrays import array_pixels

PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")


def encode(image: Image.Image | NDArray[Any]) -> bytes:
    """A file that holds the pixels without loss: compressing them would itself blunt an attack."""
    picture = image if isinstance(image, Image.Image) else Image.fromarray(array_pixels(np.asarray(image)))
    picture.load()  # A TIFF is turned upright here, and loses its tag.
    buffer, exif = io.BytesIO(), Image.Exif()
    exif[ExifTags.Base.Orientation] = picture.getexif().get(ExifTags.Base.Orientation, 1)
    format = "PNG" if picture.mode in PNG_MODES else "TIFF"
    if picture.mode in ("YCbCr", "HSV"):
        picture, format = picture.convert("RGB"), "PNG"
    picture.save(buffer, format, exif=exif, compress_level=1, compression="raw")
    return buffer.getvalue()
