"""Opens a file in one of the supported formats, checks its header, and names what is wrong with it."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager

import pi_heif
from PIL import Image

from pixrinse.models.errors import CallerError

FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "GIF", "BMP", "TIFF")
MAX_CAMERA_PIXELS = 256_000_000  # JPEG and HEIC, which phones write at 200 megapixels
MAX_OTHER_PIXELS = 128_000_000
MAX_SIDE = 100_000
MAX_SCANS = 100  # Each scan of a progressive JPEG passes over the whole image. Encoders write about ten.
START_OF_SCAN = re.compile(rb"\xff\xda\x00[\x08\x0a\x0c\x0e]")

Image.init()
pi_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)


@contextmanager
def opened(data: bytes) -> Iterator[Image.Image]:
    """The image with only its header read. Any failure in the block becomes a CallerError."""
    with _named_failures(data), Image.open(io.BytesIO(data), formats=FORMATS) as image:
        limit = MAX_CAMERA_PIXELS if image.format in ("JPEG", "MPO", "HEIF") else MAX_OTHER_PIXELS
        if image.width * image.height > limit or max(image.size) > MAX_SIDE:
            raise Image.DecompressionBombError
        if image.format == "HEIF":
            _check_boxes(data)
        if image.format == "JPEG" and image.info.get("progressive"):
            _check_scans(data)
        yield image


def format_of(data: bytes) -> str | None:
    """The format whose signature the data starts with."""
    for name in FORMATS:
        has_signature = Image.OPEN[name][1]
        if has_signature and has_signature(data[:16]):
            return name
    return None


def unreadable(data: bytes) -> CallerError:
    """The error for a file on which its codec failed."""
    if name := format_of(data):
        return CallerError("corrupt_image", f"The {name} file is truncated or corrupt.")
    return CallerError("unsupported_format", "The file is not a JPEG, PNG, WebP, AVIF, HEIC, GIF, BMP or TIFF image.")


def too_costly(resource: str) -> CallerError:
    return CallerError(
        "too_costly",
        f"Decoding the image takes more {resource} than its size allows. Save it again, or make it smaller.",
    )


@contextmanager
def _named_failures(data: bytes) -> Iterator[None]:
    if not data:
        raise CallerError("empty_image", "The image is empty: it has no bytes.")
    try:
        yield
    except CallerError, MemoryError:
        raise
    except Image.DecompressionBombError as error:
        raise CallerError(
            "too_many_pixels",
            f"The image is too large. The limits are {MAX_CAMERA_PIXELS // 10**6} megapixels for JPEG and HEIC, "
            f"{MAX_OTHER_PIXELS // 10**6} for other formats, and {MAX_SIDE:,} pixels a side.",
        ) from error
    except Exception as error:  # Damaged files make the codecs raise nearly every built-in exception.
        raise unreadable(data) from error


def _check_scans(data: bytes) -> None:
    for count, _ in enumerate(START_OF_SCAN.finditer(data), 1):
        if count > MAX_SCANS:
            raise CallerError("too_costly", f"The JPEG file has over {MAX_SCANS} scans. Save it again.")


def _check_boxes(data: bytes) -> None:
    """Refuses a truncated HEIF, by the lengths of its boxes. libheif would paint the missing tiles black."""
    start = 0
    while (kind := data[start + 4 : start + 8]) in (b"ftyp", b"meta", b"free", b"mdat"):
        length = int.from_bytes(data[start : start + 4])
        if length == 1:
            length = int.from_bytes(data[start + 8 : start + 16])
        if start + length > len(data):
            raise EOFError(kind)
        if length < 8 or kind == b"mdat":
            return
        start += length
