"""Finds files, hashes them, and writes them so that a crash cannot leave them half done."""

import hashlib
import posixpath
import unicodedata
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

CLUTTER = {"__macosx", "thumbs.db", "desktop.ini"}
MAX_DRAFT_TAIL = 40  # Characters of the final name: enough for its suffix, and never too many for a file system.


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write to, which takes the place of `path` once the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileNotFoundError):
        path.lstat()  # A name that is too long fails here, before the work.
    draft = path.with_name(f".{uuid.uuid4().hex}.{path.name[-MAX_DRAFT_TAIL:]}")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def files_under(folder: Path, leave_out: Sequence[Path] = ()) -> Iterator[tuple[str, Path]]:
    """Each file at any depth, in order, with its name from `folder`. Hidden files and clutter are left out.

    Links are followed, but not in a circle. A dangling link or an unreadable folder is given as it is, so that
    reading it fails by name.
    """
    return _walk(folder, "", [other.resolve() for other in leave_out])


def _walk(folder: Path, prefix: str, closed: list[Path]) -> Iterator[tuple[str, Path]]:
    """`prefix` is the folder's own name and a slash, or nothing at the top."""
    try:
        entries = sorted(folder.iterdir(), key=lambda entry: entry.name)
    except OSError:
        yield prefix.removesuffix("/") or ".", folder
        return
    closed = [*closed, folder.resolve()]
    for entry in entries:
        if is_clutter(entry.name):
            continue
        # `info` has what the listing showed, which saves asking the disk again about each file.
        if entry.info.is_dir():
            if entry.resolve() not in closed:
                yield from _walk(entry, f"{prefix}{entry.name}/", closed)
        elif entry.info.is_file() or not entry.exists():  # Opening a pipe would wait for ever.
            yield prefix + entry.name, entry


def is_clutter(name: str) -> bool:
    return any(part.startswith(".") or part.lower() in CLUTTER for part in name.split("/"))


def clean_path(name: str) -> str:
    """macOS writes accents as separate characters, and Windows writes backslashes."""
    text = unicodedata.normalize("NFC", name.encode(errors="surrogateescape").decode(errors="replace"))
    return posixpath.normpath(text.replace("\\", "/"))
