"""The files in a folder, zip, tar or .npz, one at a time. Nothing is unpacked to disk."""

import csv
import errno
import io
import math
import posixpath
import re
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np

from pixrinse.models.errors import CallerError
from pixrinse.models.images import encode_png
from pixrinse.models.system.files import clean_path, files_under, is_clutter

MAX_FILES = 100_000
MAX_UNPACKED_GB = 16


@dataclass(frozen=True)
class Member:
    name: str
    size: int
    read: Callable[[], bytes]  # Call it before asking for the next member: a compressed tar cannot go back cheaply.


@contextmanager
def naming_damage() -> Iterator[None]:
    """Wrap the reading of members in this. Damage shows as nearly any exception, depending on the format."""
    try:
        yield
    except (CallerError, MemoryError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise  # The disk is at fault, not the archive.
        raise CallerError("bad_archive", "The upload is not a whole zip, tar or .npz file.") from error


def members(source: Path | IO[bytes]) -> Iterator[Member]:
    """Names are relative, with forward slashes. What an operating system slips into folders is left out."""
    total = 0
    for count, member in enumerate(_folder(source) if isinstance(source, Path) else _archive(source), 1):
        total += member.size
        _check_limits(count, total)
        if not is_clutter(name := _safe(member.name)):
            yield Member(name, member.size, member.read)


def _check_limits(count: int, size: int) -> None:
    if count > MAX_FILES or size > MAX_UNPACKED_GB * 2**30:
        message = f"A dataset may unpack to at most {MAX_FILES:,} files and {MAX_UNPACKED_GB} GB."
        raise CallerError("dataset_too_large", message)


def _safe(name: str) -> str:
    path = clean_path(name)
    if re.match(r"/|[A-Za-z]:/|\.\.(/|$)", path):
        raise CallerError("unsafe_archive", f"The path {path!r} leads outside the archive.")
    return path


def _folder(folder: Path) -> Iterator[Member]:
    for name, path in files_under(folder):
        yield Member(name, path.stat().st_size, path.read_bytes)


def _archive(file: IO[bytes]) -> Iterator[Member]:
    is_zip = file.read(2) == b"PK"
    file.seek(0)
    with zipfile.ZipFile(file) if is_zip else tarfile.open(fileobj=file) as archive:
        if isinstance(archive, tarfile.TarFile):
            yield from _tar(archive)
        elif archive.namelist() and all(name.endswith(".npy") for name in archive.namelist()):
            yield from _npz(archive)
        else:
            yield from _zip(archive)


def _zip(archive: zipfile.ZipFile) -> Iterator[Member]:
    entries = archive.infolist()
    _check_limits(len(entries), sum(entry.file_size for entry in entries))
    for entry in entries:
        name = entry.filename
        if entry.flag_bits & 1:
            raise CallerError("bad_archive", "The zip file is encrypted. Make it again without a password.")
        if entry.create_system != 0 and not entry.flag_bits & 0x800:  # macOS writes UTF-8 names without saying so.
            name = name.encode("cp437").decode(errors="replace")
        if not name.endswith(("/", "\\")):
            yield Member(name, entry.file_size, partial(_unzip, archive, entry))


def _unzip(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> bytes:
    with archive.open(entry) as file:
        return file.read(entry.file_size)  # No more than it declared, however much it would inflate to.


def _tar(archive: tarfile.TarFile) -> Iterator[Member]:
    for entry in archive:
        if entry.issym():
            _safe(posixpath.join(posixpath.dirname(entry.name), entry.linkname))
        elif entry.islnk():
            _safe(entry.linkname)
        if not entry.isdir():
            yield Member(entry.name, entry.size, partial(_untar, archive, entry))
    # tarfile takes the end of the data for the end of the archive, which would drop the remaining files unnoticed.
    assert archive.fileobj
    archive.fileobj.seek(archive.offset)
    if not archive.fileobj.read(2**20).startswith(bytes(tarfile.BLOCKSIZE)):  # Reading on also checks gzip's sum.
        raise EOFError


def _untar(archive: tarfile.TarFile, entry: tarfile.TarInfo) -> bytes:
    if not entry.isfile() or not (file := archive.extractfile(entry)):
        raise CallerError("not_a_file", "It is a link or a device, not a file. `tar -h` stores what links point to.")
    return file.read()


def _npz(archive: zipfile.ZipFile) -> Iterator[Member]:
    """As the images and labels.csv that it stands for, one row in memory at a time."""
    if set(archive.namelist()) - {"labels.npy"} != {"images.npy"}:
        found = [name.removesuffix(".npy") for name in archive.namelist()[:10]]
        raise CallerError("bad_archive", f"An .npz holds `images`, and may hold `labels`. This one holds {found}.")
    _check_limits(0, sum(entry.file_size for entry in archive.infolist()))
    with archive.open("images.npy") as file:
        count, shape, dtype = _npy_header(file)
        planar = len(shape) == 3 and shape[2] not in (1, 3, 4)
        channels = 1 if len(shape) == 2 else shape[0 if planar else -1] if shape else 0
        if dtype != np.uint8 or len(shape) not in (2, 3) or channels not in (1, 3, 4) or 0 in shape:
            message = f"`images` must be uint8, of shape (N, H, W) or with 1, 3 or 4 channels; not {dtype} {shape}."
            raise CallerError("bad_archive", message)

        def next_image() -> bytes:
            pixels = np.frombuffer(file.read(math.prod(shape)), np.uint8).reshape(shape)
            pixels = pixels.transpose(1, 2, 0) if planar else pixels
            return encode_png(pixels.reshape(pixels.shape[:2]) if channels == 1 else pixels)

        for index in range(count):
            yield Member(f"{index:06d}.png", math.prod(shape), next_image)
    if "labels.npy" in archive.namelist():
        with archive.open("labels.npy") as file:
            rows, shape, dtype = _npy_header(file)
            if rows != count or math.prod(shape) != 1 or dtype.kind not in "iufU" or dtype.itemsize > 1024:
                raise CallerError("bad_archive", f"`labels` must hold one number or name for each of {count} images.")
            labels = np.frombuffer(file.read(rows * dtype.itemsize), dtype)
        table = io.StringIO()
        csv.writer(table).writerows([("file", "label"), *((f"{i:06d}.png", label) for i, label in enumerate(labels))])
        yield Member("labels.csv", table.tell(), table.getvalue().encode)


def _npy_header(file: IO[bytes]) -> tuple[int, tuple[int, ...], np.dtype[np.generic]]:
    np.lib.format.read_magic(file)
    (count, *shape), fortran_order, dtype = np.lib.format.read_array_header_1_0(file)
    if fortran_order:
        raise CallerError("bad_archive", "An array is in Fortran order. Save it through numpy.ascontiguousarray.")
    _check_limits(count, 0)
    return count, tuple(shape), dtype
