"""From what a program holds to the bytes that the service reads."""

import io
import os
import tempfile
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from pixrinse.app.arrays import array_pixels
from pixrinse.models.datasets.sources import members

Picture = str | os.PathLike[str] | bytes | IO[bytes] | Image.Image | NDArray[Any]

PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")


def image_bytes(image: Picture) -> bytes:
    """Pixels travel without loss: compressing them would itself blunt an attack."""
    if isinstance(image, str | os.PathLike):
        return Path(image).expanduser().read_bytes()
    if isinstance(image, bytes | bytearray | memoryview):
        return bytes(image)
    if hasattr(image, "read"):
        return image.read()
    picture = image if isinstance(image, Image.Image) else Image.fromarray(array_pixels(np.asarray(image)))
    picture.load()  # A TIFF is turned upright here, and loses its tag.
    buffer, exif = io.BytesIO(), Image.Exif()
    exif[ExifTags.Base.Orientation] = picture.getexif().get(ExifTags.Base.Orientation, 1)
    format = "PNG" if picture.mode in PNG_MODES else "TIFF"
    if picture.mode in ("YCbCr", "HSV"):
        picture, format = picture.convert("RGB"), "PNG"
    picture.save(buffer, format, exif=exif, compress_level=1, compression="raw")
    return buffer.getvalue()


def archive(source: str | os.PathLike[str] | bytes) -> IO[bytes]:
    """An open file. A folder is zipped on disk, so that its size costs no memory."""
    if isinstance(source, bytes):
        return io.BytesIO(source)
    if not (path := Path(source).expanduser()).is_dir():
        return path.open("rb")
    file = tempfile.TemporaryFile()  # noqa: SIM115
    with zipfile.ZipFile(file, "w") as zipped:
        for member in members(path):
            zipped.writestr(member.name, member.read())
    return file
