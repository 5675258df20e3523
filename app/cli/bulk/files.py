"""The images that paths stand for, and where their purified copies go."""

import itertools
import mimetypes
import sys
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from pixrinse.app.cli.terminal import printable
from pixrinse.models.datasets.classes import some
from pixrinse.models.decoding.formats import FORMATS, format_of
from pixrinse.models.errors import CallerError
from pixrinse.models.system.files import files_under


@dataclass(frozen=True, slots=True)
class File:
    path: str
    relative: str  # To the folder that was named.

    @property
    def name(self) -> str:
        """As valid Unicode, whatever bytes the file system holds."""
        return self.path.encode(errors="surrogateescape").decode(errors="backslashreplace")

    def read(self, limit_mb: int) -> bytes:
        try:
            if Path(self.path).stat().st_size > limit_mb * 2**20:
                raise CallerError("upload_too_large", f"The file is over the limit of {limit_mb} MB.")
            return Path(self.path).read_bytes()
        except OSError as error:
            raise CallerError("unreadable", f"Cannot read it: {error.strerror}.") from error


def find_images(paths: list[Path], leave_out: Path | None = None) -> list[File]:
    """A file that is named is always tried. Folders are searched to any depth, in order of name."""
    files, others = [], []
    for path in paths:
        if not path.is_dir():
            files.append(File(str(path), path.name))
            continue
        for _, found in files_under(path, [leave_out] if leave_out else []):
            if _may_be_image(found):
                files.append(File(str(found), str(found.relative_to(path))))
            else:
                others.append(printable(str(found)))
    if others:
        print(f"Left out, as not images: {some(others, 5)}", file=sys.stderr)
    if not files:
        raise CallerError("no_images", "Those folders hold no images.")
    return files


def destinations(files: list[File], out: Path) -> dict[File, File]:
    """Each file gets a PNG of its own under `out`, and none takes the place of an input."""
    taken = {str(Path(file.path).resolve()).casefold() for file in files}
    places = {}
    for file in dict.fromkeys(files):
        base = out / file.relative
        numbered = (f"{base.stem}-{number}.png" for number in itertools.count(2))
        chosen = out if len(files) == 1 and out.suffix.lower() == ".png" else base.with_suffix(".png")
        for place in itertools.chain([chosen], map(chosen.with_name, numbered)):
            key = str(place.resolve()).casefold()
            if key not in taken:
                taken.add(key)
                places[file] = File(str(place), place.name)
                break
    return places


def _may_be_image(path: Path) -> bool:
    suffix = path.suffix.lower()
    named = mimetypes.types_map.get(suffix, "")
    if named.startswith("image/") or Image.registered_extensions().get(suffix) in FORMATS:
        return True
    try:
        with path.open("rb") as file:
            return format_of(file.read(16)) is not None
    except OSError:  # Reading it then fails by name.
        return True
