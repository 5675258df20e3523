"""Files that every gateway and job worker can reach: a folder, or anything else that fsspec speaks."""

import errno
import io
import logging
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import IO

from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem

from pixrinse.models.errors import CallerError, ServiceError, SetupError
from pixrinse.models.system.files import replacing
from pixrinse.workers.store.unnamed import give_name, open_unnamed

log = logging.getLogger(__name__)

FULL = "The store's disk is full. Delete datasets or evaluations, or give it more room, and try again."


class StoreFull(ServiceError):
    def __init__(self, message: str = FULL) -> None:
        super().__init__("store_full", message)


class StoreUnavailable(ServiceError):
    def __init__(self, cause: Exception) -> None:
        advice = "Check its owner and its access rules." if isinstance(cause, PermissionError) else "Try again."
        message = f"The store cannot be used ({type(cause).__name__}). The log says more. {advice}"
        super().__init__("store_unavailable", message)


class Damaged(CallerError):
    """A stored file is not as it was written. Asking again cannot help, and only its own dataset or job is affected."""

    def __init__(self, message: str) -> None:
        super().__init__("damaged", message)


def is_full(error: Exception) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


@contextmanager
def _named_failures(*expected: type[Exception]) -> Iterator[None]:
    try:
        yield
    except expected:
        raise
    except Exception as error:  # Each of fsspec's backends has exceptions of its own.
        log.warning("The store failed: %s: %s", type(error).__name__, error)
        raise (StoreFull() if is_full(error) else StoreUnavailable(error)) from error


class Store:
    """A file is either whole or absent, whenever its writer dies."""

    def __init__(self, url: str) -> None:
        try:
            self._fs, self._root = url_to_fs(url, use_listings_cache=False)
        except (ImportError, ValueError) as error:
            raise SetupError("bad_setting", f"PIXRINSE_STORE_URL cannot be used: {error}") from error
        self.is_local = isinstance(self._fs, LocalFileSystem)

    def read(self, name: str, start: int | None = None, end: int | None = None) -> bytes:
        with _named_failures(FileNotFoundError):
            data: bytes = self._fs.cat_file(f"{self._root}/{name}", start=start, end=end)
        return data

    def write(self, name: str, content: bytes | IO[bytes]) -> None:
        path = f"{self._root}/{name}"
        with _named_failures():
            if self.is_local:
                _write_file(Path(path), io.BytesIO(content) if isinstance(content, bytes) else content)
            elif isinstance(content, bytes):
                self._fs.pipe_file(path, content)
            else:
                self._upload(path, content)

    def draft(self) -> IO[bytes]:
        """An empty file for something large, which `keep` then stores. One that is closed first leaves nothing."""
        return open_unnamed(Path(self._root)) if self.is_local else tempfile.TemporaryFile()

    def keep(self, name: str, draft: IO[bytes]) -> None:
        """Stores a draft under a new name, without copying it where that is possible."""
        with _named_failures():
            if self.is_local and give_name(draft, Path(self._root, name)):
                return
        draft.seek(0)
        self.write(name, draft)

    def exists(self, name: str) -> bool:
        with suppress(FileNotFoundError), _named_failures(FileNotFoundError):
            return bool(self._fs.info(f"{self._root}/{name}"))  # fsspec's `exists` takes an outage for a no.
        return False

    def names(self, folder: str) -> list[str]:
        paths = []
        with suppress(FileNotFoundError), _named_failures(FileNotFoundError):
            paths = self._fs.ls(f"{self._root}/{folder}", detail=False)
        names = [PurePosixPath(path).name for path in paths]
        return sorted(name for name in names if not name.startswith("."))

    def remove(self, name: str) -> None:
        """Removes a file or a folder, if it is there."""
        path = f"{self._root}/{name}"
        with suppress(FileNotFoundError), _named_failures(FileNotFoundError):
            self._fs.rm(path, recursive=True)
            if not self.is_local:
                # S3 answers a bulk delete with 200 even if it refuses every key. A single delete reports the refusal.
                for left in self._fs.find(path):
                    self._fs.rm_file(left)

    @contextmanager
    def all_or_none(self, *names: str) -> Iterator[None]:
        """Removes these files or folders if the block fails."""
        try:
            yield
        except BaseException:
            for name in names:
                self.remove(name)
            raise

    def _upload(self, path: str, content: IO[bytes]) -> None:
        """Commits only once all is sent. By default, fsspec commits whatever it has when an error closes the file."""
        upload = self._fs.open(path, "wb", autocommit=False)
        try:
            with upload:
                shutil.copyfileobj(content, upload)
            upload.commit()
        except BaseException:
            upload.discard()
            raise


def _write_file(path: Path, content: IO[bytes]) -> None:
    with replacing(path) as draft, draft.open("wb") as file:
        shutil.copyfileobj(content, file)
        file.flush()
        os.fsync(file.fileno())  # Or a power cut could leave the name without the contents.
