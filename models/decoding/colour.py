"""Brings any depth, colour space and transparency to 8-bit sRGB."""

import io
from functools import lru_cache
from typing import Any

from PIL import ExifTags, Image, ImageCms

from pixrinse.models.errors import CallerError

MAX_CACHED_PROFILE = 2**20  # Bytes. The cache keeps each profile whole, and a file can hold one of any size.


def align_colour_key(image: Any) -> None:
    """Corrects a PNG's transparent colour. Pillow scales its samples to 8 bits, but leaves that colour as it was."""
    key = image.info.get("transparency")
    if image.format == "PNG" and key is not None:
        layout = image.tile[0].args
        if layout == "RGB;16B":
            image.info["transparency"] = tuple(value >> 8 for value in key)
        elif layout in ("L;2", "L;4"):
            image.info["transparency"] = key * 255 // (2 ** int(layout[-1]) - 1)


def to_8_bits(image: Image.Image) -> Image.Image:
    """The image in a mode that can be resampled: L, LA, RGB, RGBA or CMYK."""
    if image.mode.startswith(("I", "F")):
        return _scale_deep_grey(image)
    if image.has_transparency_data:
        mode = "LA" if image.mode in ("1", "L", "LA") else "RGBA"
    else:
        mode = {"1": "L", "L": "L", "CMYK": "CMYK"}.get(image.mode, "RGB")
    return image if image.mode == mode else image.convert(mode)


def _scale_deep_grey(image: Image.Image) -> Image.Image:
    import numpy as np  # Few images need it, and it would add a third to each decoding process's memory.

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


def to_srgb(image: Image.Image, icc: bytes | None) -> Image.Image:
    """The image in RGB, by its ICC profile if it has one, and laid on white."""
    if image.mode == "RGB" and not icc:
        return image
    colour = image.convert(image.mode.removesuffix("A"))
    transform = None
    if icc:
        build = _cached_transform if len(icc) <= MAX_CACHED_PROFILE else _srgb_transform
        transform = build(icc, colour.mode)
    colour = transform.apply(colour) if transform else colour.convert("RGB")
    if image.mode.endswith("A"):
        return Image.composite(colour, Image.new("RGB", image.size, "white"), image.getchannel("A"))
    return colour


def _srgb_transform(icc: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        return ImageCms.buildTransform(io.BytesIO(icc), ImageCms.createProfile("sRGB"), mode, "RGB")
    except ImageCms.PyCMSError:
        return None  # Viewers ignore a profile that is damaged, or is for another colour space.


_cached_transform = lru_cache(maxsize=8)(_srgb_transform)
