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
