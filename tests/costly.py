"""Small files that cost a codec far more than their headers suggest."""

import struct
import zlib

from PIL import Image

from pictures import save


def many_scans(count, side=4000, format="JPEG"):
    """A progressive JPEG whose last scan is repeated."""
    image = Image.new("RGB", (side, side), "teal")
    second_frame = {"save_all": True, "append_images": [Image.new("RGB", (8, 8))]} if format == "MPO" else {}
    jpeg = save(image, format, progressive=True, **second_frame)
    end = jpeg.index(b"\xff\xd9", jpeg.index(b"\xff\xda"))
    scan = jpeg[jpeg.rindex(b"\xff\xda", 0, end) : end]
    return jpeg[:end] + scan * count + jpeg[end:]


def huge_tile(side=16_000):
    """A TIFF of 16x16 grey pixels, in one tile of `side` a side."""
    packer = zlib.compressobj(1)
    tile = b"".join(packer.compress(bytes(side * 16)) for _ in range(side // 16)) + packer.flush()
    tags = {256: 16, 257: 16, 258: 8, 259: 8, 262: 1, 277: 1, 322: side, 323: side, 324: 134, 325: len(tile)}
    directory = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    return b"II*\0" + struct.pack("<IH", 8, len(tags)) + directory + bytes(4) + tile


def understated_avif(side):
    """An AVIF whose header says 16x16."""
    avif = save(Image.new("L", (side, side)), "AVIF", speed=10, max_threads=1)
    size_at = avif.index(b"ispe") + 8
    return avif[:size_at] + struct.pack(">II", 16, 16) + avif[size_at + 8 :]
