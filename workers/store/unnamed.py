"""Files that get their name only once they are whole. Until then, they vanish with their process."""

import os
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import IO


def open_unnamed(folder: Path) -> IO[bytes]:
    """On the folder's own disk, if the system and that disk have such files. Otherwise it is a temporary file."""
    if sys.platform == "linux":
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            return os.fdopen(os.open(folder, os.O_TMPFILE | os.O_RDWR, 0o666), "w+b")
    return tempfile.TemporaryFile()


def give_name(file: IO[bytes], path: Path) -> bool:
    """Whether the file now stands at `path`, with no copy made. That works only for one from the same disk."""
    file.flush()
    descriptor = file.fileno()
    os.fsync(descriptor)  # Or a power cut could leave the name without the contents.
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        # Python follows the link in /proc only if it is given a folder's descriptor, which an absolute path ignores.
        os.link(f"/proc/self/fd/{descriptor}", path, src_dir_fd=descriptor)
    except OSError, NotImplementedError:
        return False
    return True
