"""One file of a dataset, and the limits on all of them."""

import io
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from pixrinse.models.errors import CallerError

MAX_FILES = 100_000
MAX_UNPACKED_GB = 16
MAX_FILE_MB = 512

ClassNames = Mapping[str, list[str]]  # For a column of indices, the name that each stands for.


@dataclass(frozen=True)
class Member:
    name: str
    size: int
    open: Callable[[], IO[bytes]]  # Call it before asking for the next member: a compressed tar cannot go back cheaply.
    path: Path | None = None  # If it is a file on disk.
    fields: dict[str, str] | None = None  # If it is an image from a row of a table, the rest of the row.
    class_names: ClassNames = field(default_factory=dict)

    def read(self) -> bytes:
        if self.size > MAX_FILE_MB * 2**20:
            raise CallerError("upload_too_large", f"The file is over {MAX_FILE_MB} MB.")
        with self.open() as file:
            # An archive's file gives no more than it declared, however much it would inflate to.
            return file.read() if isinstance(file, io.BytesIO) else file.read(self.size)


def in_memory(data: bytes) -> Callable[[], IO[bytes]]:
    return lambda: io.BytesIO(data)


def check_limits(count: int, size: int) -> None:
    if count > MAX_FILES or size > MAX_UNPACKED_GB * 2**30:
        message = f"A dataset may unpack to at most {MAX_FILES:,} files and {MAX_UNPACKED_GB} GB."
        raise CallerError("dataset_too_large", message)
