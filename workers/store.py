"""Files that every gateway and job worker can reach: a folder, or anything else that fsspec speaks."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem

from pixrinse.models.errors import SetupError
from pixrinse.models.files import replacing


class Store:
    """A file is either whole or absent, whenever its writer dies."""

    def __init__(self, url: str) -> None:
        try:
            self._fs, self._root = url_to_fs(url, use_listings_cache=False)
        except (ImportError, ValueError) as error:
            raise SetupError("bad_setting", f"PIXRINSE_STORE_URL cannot be used: {error}") from error

    def read(self, name: str, start: int | None = None, end: int | None = None) -> bytes:
        data: bytes = self._fs.cat_file(f"{self._root}/{name}", start, end)
        return data

    def write(self, name: str, content: bytes | IO[bytes]) -> None:
        with self._writing(f"{self._root}/{name}") as file:
            if isinstance(content, bytes):
                file.write(content)
            else:
                shutil.copyfileobj(content, file)

    def exists(self, name: str) -> bool:
        return bool(self._fs.exists(f"{self._root}/{name}"))

    def names(self, folder: str) -> list[str]:
        try:
            paths = self._fs.ls(f"{self._root}/{folder}", detail=False)
        except FileNotFoundError:
            return []
        return sorted(name for path in paths if not (name := path.rstrip("/").rpartition("/")[2]).startswith("."))

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self._fs.rm(f"{self._root}/{name}", recursive=True)

    @contextmanager
    def _writing(self, path: str) -> Iterator[IO[bytes]]:
        if isinstance(self._fs, LocalFileSystem):
            with replacing(Path(path)) as draft, draft.open("wb") as file:
                yield file
        else:  # An object appears only once its upload is complete.
            with self._fs.open(path, "wb") as file:
                yield file
