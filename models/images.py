"""The one decoder: bytes as users save them, to the upright sRGB square that a classifier sees."""

import io

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pixrinse.models.decoding import pictures
from pixrinse.models.decoding.formats import FORMATS, MAX_SIDE, opened
from pixrinse.models.decoding.messages import Answer, Request
from pixrinse.models.decoding.pool import decoders
from pixrinse.models.errors import CallerError
from pixrinse.models.geometry import Geometry

__all__ = ["FORMATS", "MAX_SIDE", "Pixels", "decode", "decode_bounded", "decode_whole", "encode_png", "size_bounded"]

Pixels = NDArray[np.uint8]  # (height, width, 3), or a batch of them


def decode(data: bytes, geometry: Geometry) -> Pixels:
    """The first frame of an image, or a CallerError. One that is already the input size is not resampled.

    It runs in this process, with no limit on time or memory. For other people's files, use `decode_bounded`.
    """
    try:
        with opened(data) as image:
            return np.array(pictures.square(image, geometry))
    except CallerError as error:
        if error.code != "too_many_pixels":
            raise
    # Pillow's own limit is lower than ours, and is this process's to set. A child process has ours.
    return decode_bounded(data, geometry)


def decode_bounded(data: bytes, geometry: Geometry, allow_large: bool = True) -> Pixels:
    """As `decode`, in a child process whose time and memory are limited. Several threads may call it at once.

    Images that need much memory wait for one another. Without `allow_large`, one raises LargeImage instead.
    """
    return _pixels_of(decoders.run(Request(geometry=geometry), data, allow_large=allow_large))


def decode_whole(data: bytes, max_side: int) -> Pixels:
    """As `decode_bounded`, but uncropped, and scaled down only if its long side is over `max_side`."""
    return _pixels_of(decoders.run(Request(max_side=max_side), data))


def size_bounded(data: bytes) -> tuple[int, int]:
    """The width and height in an image's header, which is read in a child process."""
    answer, _ = decoders.run(Request(), data)
    return answer.size


def _pixels_of(result: tuple[Answer, bytes]) -> Pixels:
    answer, rgb = result
    width, height = answer.size
    return np.frombuffer(rgb, np.uint8).reshape(height, width, 3).copy()  # So that it can be written to.


def encode_png(pixels: Pixels) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()
