"""From what a program holds to the bytes that the service reads."""

import io
import os
import shutil
import tempfile
import zipfile
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from pixrinse.models.system.files import clean_path, files_under

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from PIL import Image

type Picture = str | os.PathLike[str] | bytes | IO[bytes] | Image.Image | NDArray[Any]


def image_bytes(image: Picture) -> bytes:
    if isinstance(image, str | os.PathLike):
        return Path(image).expanduser().read_bytes()
    if isinstance(image, bytes | bytearray | memoryview):
        return bytes(image)
    if hasattr(image, "read"):
        return image.read()
    from pixrinse.app.client.pictures import encode

    return encode(image)


def archive(source: str | os.PathLike[str] | bytes) -> IO[bytes]:
    """An open file. A folder is zipped on disk, so that its size costs no memory."""
    if isinstance(source, bytes):
        return io.BytesIO(source)
    path = Path(source).expanduser()
    if not path.is_dir():
        return path.open("rb")
    file = tempfile.TemporaryFile()  # noqa: SIM115
    with zipfile.ZipFile(file, "w") as zipped:
        for name, member in files_under(path):
            _add(zipped, clean_path(name), member)
    return file


def _add(zipped: zipfile.ZipFile, name: str, path: Path) -> None:
    """A dangling link is sent as an empty file, so that the service lists it as skipped."""
    with zipped.open(name, "w", force_zip64=True) as entry:
        if path.exists():
            with path.open("rb") as file:
                shutil.copyfileobj(file, entry)
