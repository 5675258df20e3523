"""Finds files, hashes them, and writes them so that a crash cannot leave them half done."""

import hashlib
import posixpath
import unicodedata
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

CLUTTER = {"__macosx", "thumbs.db", "desktop.ini"}


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write to, which takes the place of `path` once the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.{path.name}")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def files_under(folder: Path) -> Iterator[tuple[str, Path]]:
    """Each file at any depth, in order, with its name from `folder`. Hidden files and clutter are left out."""
    for path in sorted(folder.rglob("*")):
        name = path.relative_to(folder).as_posix()
        if path.is_file() and not is_clutter(name):
            yield name, path


def is_clutter(name: str) -> bool:
    return any(part.startswith(".") or part.lower() in CLUTTER for part in name.split("/"))


def clean_path(name: str) -> str:
    """macOS writes accents as separate characters, and Windows writes backslashes."""
    text = unicodedata.normalize("NFC", name.encode(errors="surrogateescape").decode(errors="replace"))
    return posixpath.normpath(text.replace("\\", "/"))
