"""Turns an opened image into an upright sRGB picture of the size that is wanted."""

import math

from PIL import ExifTags, Image

from pixrinse.models.decoding.colour import align_colour_key, to_8_bits, to_srgb
from pixrinse.models.geometry import Geometry, padded, to_square

# libjpeg can decode at a half, a quarter or an eighth of the size. That is quicker, but gives slightly other pixels
# than a PNG of the same picture would. So it is kept for large photos, and stops well above the size that is wanted.
REDUCE_ABOVE_PIXELS = 8_500_000
REDUCTION_MARGIN = 3
STRIP_ROWS = 32  # Of the reduced picture.

UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def square(image: Image.Image, geometry: Geometry) -> Image.Image:
    """What a classifier sees of the first frame."""
    extent = _load(image, geometry.resize)
    picture = to_8_bits(image)
    factor = min(picture.size) // (REDUCTION_MARGIN * geometry.resize)
    if picture.mode.endswith("A") and factor > 1:
        picture = _reduced_in_strips(picture, factor)
        extent = (image.width / factor, image.height / factor)
    # The square is central, so turning it and converting its colours can wait until it is small.
    small = to_square(picture, extent, geometry)
    return padded(_upright_srgb(small, image), geometry)


def whole(image: Image.Image, max_side: int) -> Image.Image:
    """All of the first frame, scaled down if its long side is over `max_side`."""
    scale = min(1, max_side / max(image.size))
    size = (max(1, round(image.width * scale)), max(1, round(image.height * scale)))
    width, height = _load(image, min(size))
    small = to_8_bits(image)
    if scale < 1:
        small = small.resize(size, Image.Resampling.BICUBIC, (0, 0, width, height), reducing_gap=3.0)
    return _upright_srgb(small, image)


def _load(image: Image.Image, short_side: int) -> tuple[float, ...]:
    """Decodes the pixels, and gives the width and height that the picture covers in them."""
    reduced = None
    if image.width * image.height > REDUCE_ABOVE_PIXELS:
        least = REDUCTION_MARGIN * short_side
        reduced = image.draft(None, (least, least))
    align_colour_key(image)
    image.load()
    return reduced[1][2:] if reduced else image.size


def _reduced_in_strips(picture: Image.Image, factor: int) -> Image.Image:
    """Pillow resamples a picture with transparency from a whole copy of it, which would double the memory."""
    reduced = Image.new(picture.mode, (math.ceil(picture.width / factor), math.ceil(picture.height / factor)))
    for top in range(0, reduced.height, STRIP_ROWS):
        bottom = min(picture.height, (top + STRIP_ROWS) * factor)
        strip = picture.crop((0, top * factor, picture.width, bottom))
        reduced.paste(strip.reduce(factor), (0, top))
    return reduced


def _upright_srgb(small: Image.Image, original: Image.Image) -> Image.Image:
    colour = to_srgb(small, original.info.get("icc_profile"))
    turn = UPRIGHT.get(_orientation(original))
    return colour if turn is None else colour.transpose(turn)


def _orientation(image: Image.Image) -> int:
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:
        return 1  # Viewers ignore damaged EXIF too.
