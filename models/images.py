"""The one decoder: bytes as users save them, to the upright sRGB square that a classifier sees."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import numpy as np
import pi_heif
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageCms

from pixrinse.models.errors import CallerError
from pixrinse.models.geometry import Geometry, to_square

Pixels = NDArray[np.uint8]  # (height, width, 3), or a batch of them

FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "GIF", "BMP", "TIFF")
MAX_CAMERA_PIXELS = 256_000_000  # JPEG and HEIC, which phones write at 200 megapixels
MAX_OTHER_PIXELS = 128_000_000
MAX_SIDE = 100_000

UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

Image.init()
pi_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
Image.MAX_IMAGE_PIXELS = MAX_CAMERA_PIXELS


def decode(data: bytes, geometry: Geometry) -> Pixels:
    """The first frame of an image, or a CallerError. One that is already the input size is not resampled."""
    with _named_failures(data), Image.open(io.BytesIO(data), formats=FORMATS) as image:
        limit = MAX_CAMERA_PIXELS if image.format in ("JPEG", "MPO", "HEIF") else MAX_OTHER_PIXELS
        if image.width * image.height > limit or max(image.size) > MAX_SIDE:
            raise Image.DecompressionBombError
        if image.format == "HEIF":
            _check_boxes(data)
        # A large JPEG is decoded at a half, a quarter or an eighth of its size.
        reduced = image.draft(None, (geometry.resize, geometry.resize))
        _align_colour_key(image)
        image.load()
        extent = reduced[1][2:] if reduced else image.size
        # The square is central, so turning it and converting its colours can wait until it is small.
        square = _to_srgb(to_square(_to_8_bits(image), extent, geometry), image.info.get("icc_profile"))
        turn = UPRIGHT.get(_orientation(image))
        return np.array(square if turn is None else square.transpose(turn))


def encode_png(pixels: Pixels) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


@contextmanager
def _named_failures(data: bytes) -> Iterator[None]:
    if not data:
        raise CallerError("empty_image", "The image is empty: it has no bytes.")
    try:
        yield
    except (CallerError, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise CallerError(
            "too_many_pixels",
            f"The image is too large. The limits are {MAX_CAMERA_PIXELS // 10**6} megapixels for JPEG and HEIC, "
            f"{MAX_OTHER_PIXELS // 10**6} for other formats, and {MAX_SIDE:,} pixels a side.",
        ) from error
    except Exception as error:  # Damaged files make the codecs raise nearly every built-in exception.
        for name in FORMATS:
            has_signature = Image.OPEN[name][1]
            if has_signature and has_signature(data[:16]):
                raise CallerError("corrupt_image", f"The {name} file is truncated or corrupt.") from error
        raise CallerError(
            "unsupported_format", "The file is not a JPEG, PNG, WebP, AVIF, HEIC, GIF, BMP or TIFF image."
        ) from error


def _check_boxes(data: bytes) -> None:
    """libheif paints the missing tiles of a truncated photo black. The lengths of the file's boxes give it away."""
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


def _align_colour_key(image: Any) -> None:
    """Pillow scales a PNG's samples to 8 bits, but leaves its transparent colour at the file's depth."""
    if image.format == "PNG" and (key := image.info.get("transparency")) is not None:
        layout = image.tile[0].args
        if layout == "RGB;16B":
            image.info["transparency"] = tuple(value >> 8 for value in key)
        elif layout in ("L;2", "L;4"):
            image.info["transparency"] = key * 255 // (2 ** int(layout[-1]) - 1)


def _to_8_bits(image: Image.Image) -> Image.Image:
    """In a mode that can be resampled: L, LA, RGB, RGBA or CMYK."""
    if image.mode.startswith(("I", "F")):
        return _scale_deep_grey(image)
    if image.has_transparency_data:
        mode = "LA" if image.mode in ("1", "L", "LA") else "RGBA"
    else:
        mode = {"1": "L", "L": "L", "CMYK": "CMYK"}.get(image.mode, "RGB")
    return image if image.mode == mode else image.convert(mode)


def _scale_deep_grey(image: Image.Image) -> Image.Image:
    values = np.asarray(image)
    tags = getattr(image, "tag_v2", {})
    white = 1 if image.mode == "F" else 2 ** min(16, *tags.get(ExifTags.Base.BitsPerSample, [16])) - 1
    if not (values.min() >= 0 and values.max() <= white):
        raise CallerError(
            "ambiguous_range",
            f"The samples run from {values.min()} to {values.max()}, outside 0 to {white}, so black and white are "
            "unknown. Save the image with 8 or 16 unsigned bits a sample.",
        )
    grey = (values * np.float32(255 / white) + np.float32(0.5)).astype(np.uint8)
    if tags.get(ExifTags.Base.PhotometricInterpretation) == 0:  # TIFF's "zero is white"
        grey = ~grey
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return Image.fromarray(grey)


def _to_srgb(image: Image.Image, icc: bytes | None) -> Image.Image:
    colour = image.convert(image.mode.removesuffix("A"))
    transform = _srgb_transform(icc, colour.mode) if icc else None
    colour = transform.apply(colour) if transform else colour.convert("RGB")
    if image.mode.endswith("A"):
        return Image.composite(colour, Image.new("RGB", image.size, "white"), image.getchannel("A"))
    return colour


@lru_cache(maxsize=8)
def _srgb_transform(icc: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        return ImageCms.buildTransform(io.BytesIO(icc), ImageCms.createProfile("sRGB"), mode, "RGB")
    except ImageCms.PyCMSError:
        return None  # Viewers ignore a profile that is damaged, or is for another colour space.


def _orientation(image: Image.Image) -> int:
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:
        return 1  # Viewers ignore damaged EXIF too.
