"""The images in a NumPy .npz file, one row in memory at a time."""

import io
import math
import zipfile
from collections.abc import Iterator
from functools import partial
from typing import IO

import numpy as np

from pixrinse.models.datasets.member import MAX_FILE_MB, Member, check_limits
from pixrinse.models.errors import CallerError
from pixrinse.models.images import encode_png

CHANNELS = (1, 3, 4)


def npz_members(archive: zipfile.ZipFile) -> Iterator[Member]:
    """Each row of `images` as a PNG, with its entry in `labels` if there is one."""
    if set(archive.namelist()) - {"labels.npy"} != {"images.npy"}:
        found = [name.removesuffix(".npy") for name in archive.namelist()[:10]]
        raise CallerError("bad_archive", f"An .npz holds `images`, and may hold `labels`. This one holds {found}.")
    check_limits(0, sum(entry.file_size for entry in archive.infolist()))
    with archive.open("images.npy") as file:
        count, shape, dtype = _header(file)
        if dtype != np.uint8 or not _is_image_shape(shape):
            message = f"`images` must be uint8, of shape (N, H, W) or with 1, 3 or 4 channels; not {dtype} {shape}."
            raise CallerError("bad_archive", message)
        size = math.prod(shape)
        if size > MAX_FILE_MB * 2**20:
            raise CallerError("dataset_too_large", f"Each of `images` is over {MAX_FILE_MB} MB.")
        labels = _labels(archive, count)
        for index in range(count):
            fields = {"labels": labels[index]} if labels else {}
            yield Member(f"{index:06d}.png", size, partial(_as_png, file.read(size), shape), fields=fields)


def _is_image_shape(shape: tuple[int, ...]) -> bool:
    has_channels = len(shape) == 3 and (shape[0] in CHANNELS or shape[2] in CHANNELS)
    return (len(shape) == 2 or has_channels) and min(shape) > 0


def _as_png(data: bytes, shape: tuple[int, ...]) -> IO[bytes]:
    pixels = np.atleast_3d(np.frombuffer(data, np.uint8).reshape(shape))
    if pixels.shape[2] not in CHANNELS:
        pixels = pixels.transpose(1, 2, 0)
    return io.BytesIO(encode_png(pixels[:, :, 0] if pixels.shape[2] == 1 else pixels))


def _labels(archive: zipfile.ZipFile, count: int) -> list[str]:
    if "labels.npy" not in archive.namelist():
        return []
    with archive.open("labels.npy") as file:
        rows, shape, dtype = _header(file)
        if rows != count or math.prod(shape) != 1 or dtype.kind not in "iufU" or dtype.itemsize > 1024:
            raise CallerError("bad_archive", f"`labels` must hold one number or name for each of {count} images.")
        return [str(label) for label in np.frombuffer(file.read(rows * dtype.itemsize), dtype)]


def _header(file: IO[bytes]) -> tuple[int, tuple[int, ...], np.dtype[np.generic]]:
    np.lib.format.read_magic(file)
    (count, *shape), fortran_order, dtype = np.lib.format.read_array_header_1_0(file)
    if fortran_order:
        raise CallerError("bad_archive", "An array is in Fortran order. Save it through numpy.ascontiguousarray.")
    check_limits(count, 0)
    return count, tuple(shape), dtype
