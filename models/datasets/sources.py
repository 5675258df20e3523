"""The files in a folder, zip, tar, .npz or Parquet file, one at a time."""

import errno
import posixpath
import re
import shutil
import tarfile
import tempfile
import zipfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO

from pixrinse.models.datasets.member import Member, check_limits
from pixrinse.models.datasets.npz import npz_members
from pixrinse.models.datasets.parquet import parquet_members
from pixrinse.models.errors import CallerError
from pixrinse.models.system.files import clean_path, files_under, is_clutter

SHARD = re.compile(r"\.(parquet|tar|tar\.gz|tgz)$", re.IGNORECASE)  # A file of images, within a dataset.

Source = Path | IO[bytes]  # A folder, or an archive by its path or open.


@contextmanager
def naming_damage(what: str = "The upload") -> Iterator[None]:
    """Wrap the reading of members in this. Damage shows as nearly any exception, depending on the format."""
    try:
        yield
    except CallerError, MemoryError, ImportError:
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise  # The disk is at fault, not the archive.
        raise CallerError("bad_archive", f"{what} is not a whole zip, tar, .npz or Parquet file.") from error


def members(source: Source, shards: Collection[str] = ()) -> Iterator[Member]:
    """Names are relative, with forward slashes. What an operating system slips into folders is left out.

    Each of the `shards` is replaced by its own members, as if it were a folder.
    """
    total = 0
    for count, member in enumerate(_with_shards_opened(source, shards), 1):
        is_closed_shard = member.path and SHARD.search(member.name)
        total += 0 if is_closed_shard else member.size
        check_limits(count, total)
        if not is_clutter(member.name):
            yield member


def _with_shards_opened(source: Source, shards: Collection[str]) -> Iterator[Member]:
    for member in _members(source):
        name = _safe(member.name)
        if name not in shards:
            yield replace(member, name=name)
            continue
        with naming_damage(name), _seekable(member) as file:
            for inner in _archive(file):
                yield replace(inner, name=f"{name}/{_safe(inner.name)}")


def _members(source: Source) -> Iterator[Member]:
    if not isinstance(source, Path):
        yield from _archive(source)
    elif source.is_dir():
        yield from _folder(source)
    else:
        with source.open("rb") as file:
            yield from _archive(file)


@contextmanager
def _seekable(member: Member) -> Iterator[IO[bytes]]:
    with member.open() as file:
        if member.path:
            yield file
        else:
            check_limits(0, member.size)
            with tempfile.TemporaryFile() as copy:
                shutil.copyfileobj(file, copy)
                yield copy


def _safe(name: str) -> str:
    path = clean_path(name)
    if re.match(r"/|[A-Za-z]:/|\.\.(/|$)", path):
        raise CallerError("unsafe_archive", f"The path {path!r} leads outside the archive.")
    return path


def _folder(folder: Path) -> Iterator[Member]:
    for name, path in files_under(folder):
        size = path.stat().st_size if path.info.is_file() else 0
        yield Member(name, size, partial(_open, path), path)


def _open(path: Path) -> IO[bytes]:
    try:
        return path.open("rb")
    except OSError as error:
        raise CallerError("unreadable", f"Cannot read it: {error.strerror}.") from error


def _archive(file: IO[bytes]) -> Iterator[Member]:
    file.seek(0)
    start = file.read(5)
    file.seek(0)
    if start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        with zipfile.ZipFile(file) as zipped:
            names = zipped.namelist()
            is_npz = names and all(name.endswith(".npy") for name in names)
            yield from npz_members(zipped) if is_npz else _zip(zipped)
    elif start == b"PAR1\x15":
        yield from parquet_members(file)
    else:
        with tarfile.open(fileobj=file) as tarred:
            yield from _tar(tarred)


def _zip(archive: zipfile.ZipFile) -> Iterator[Member]:
    entries = archive.infolist()
    check_limits(len(entries), sum(entry.file_size for entry in entries))
    for entry in entries:
        name = entry.filename
        if entry.flag_bits & 1:
            raise CallerError("bad_archive", "The zip file is encrypted. Make it again without a password.")
        if entry.create_system != 0 and not entry.flag_bits & 0x800:  # macOS writes UTF-8 names without saying so.
            name = name.encode("cp437").decode(errors="replace")
        if not name.endswith(("/", "\\")):
            yield Member(name, entry.file_size, partial(archive.open, entry))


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


def _untar(archive: tarfile.TarFile, entry: tarfile.TarInfo) -> IO[bytes]:
    file = archive.extractfile(entry) if entry.isfile() else None
    if not file:
        raise CallerError("not_a_file", "It is a link or a device, not a file. `tar -h` stores what links point to.")
    return file
