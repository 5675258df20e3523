"""Making and comparing images."""

import io
import zipfile

import numpy as np
from PIL import Image

from services import CAT


def save(image, format="PNG", **options):
    buffer = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(buffer, format, **options)
    return buffer.getvalue()


def cat():
    return Image.open(io.BytesIO(CAT)).convert("RGB")


def difference(a, b):
    return np.abs(np.asarray(a, float) - np.asarray(b, float)).mean()


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def damageable(data):
    """Small files of every format, as a list for each kind."""
    small = cat().resize((96, 64))
    kinds = [[save(small, name)] for name in ("JPEG", "PNG", "WEBP", "AVIF", "GIF", "BMP", "TIFF")]
    kinds.append([save(small, "JPEG", progressive=True), save(small, "TIFF", compression="tiff_lzw")])
    for folder in sorted((data / "formats").iterdir()):
        kinds.append([p.read_bytes() for p in sorted(folder.rglob("*.*")) if p.stat().st_size < 50_000])
    return [kind for kind in kinds if kind]


def mutated(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 8])):
        at = rng.randrange(min(len(data), rng.choice([64, 512, len(data)])) or 1)  # Headers hold the sizes.
        match rng.randrange(5):
            case 0:
                del data[at + 1 :]
            case 1:
                data[at:at] = rng.randbytes(rng.randrange(1, 64))
            case 2:
                data[at : at + 4] = rng.choice([b"\0\0\0\0", b"\xff\xff\xff\xff", b"\x7f\xff\xff\xff", b"\0\0\x27\x10"])
            case _:
                data[at : at + 1] = rng.randbytes(1)
    return bytes(data)
