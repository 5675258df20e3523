"""What the rows of run.py share: their inputs, and the form of their results."""

import io
import os
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from PIL import Image, ImageOps

from pixrinse.models.profile import Profile

HERE = Path(__file__).parent
PIXRINSE = str(Path(sys.executable).with_name("pixrinse"))
WIDTH, HEIGHT = 500, 375


@dataclass
class Row:
    work: str
    peer: str
    ours: float
    theirs: float | None
    unit: str  # More is better only for a rate, such as "images/s".
    target: str = ""

    def __str__(self) -> str:
        cells = [f"{value:,.{0 if value > 99 else 1 if value > 9 else 2}f} {self.unit}" for value in self._values()]
        ratio = ""
        if self.theirs:
            ratio = f"{self.ours / self.theirs if self.unit.endswith('/s') else self.theirs / self.ours:.2f}x"
        return line(self.work, self.peer, *[*cells, ""][:2], ratio, self.target)

    def _values(self) -> list[float]:
        return [value for value in (self.ours, self.theirs) if value is not None]


@dataclass
class Bench:
    photos: Path
    heic: Path | None
    scale: float  # Of every duration and count.
    scratch: Path
    profile: Profile

    def count(self, full: int, least: int = 1) -> int:
        return max(least, round(full * self.scale))

    @cached_property
    def jpegs(self) -> list[bytes]:
        paths = sorted(p for p in self.photos.rglob("*") if p.suffix.lower() in (".jpg", ".jpeg", ".png"))
        fitted = (ImageOps.fit(Image.open(p).convert("RGB"), (WIDTH, HEIGHT)) for p in paths[: self.count(1000, 64)])
        return [_encode(image, "JPEG", quality=90) for image in fitted] or sys.exit(f"{self.photos} has no photos.")

    @cached_property
    def large(self) -> dict[str, list[bytes]]:
        files = {
            "12-megapixel JPEG": [_encode(self._mosaic(8, first), "JPEG", quality=90) for first in range(0, 256, 64)],
            "48-megapixel JPEG": [_encode(self._mosaic(16, 0), "JPEG", quality=90)],
            "12-megapixel PNG": [_encode(self._mosaic(8, 0), "PNG", compress_level=3)],
        }
        return files | ({"HEIC": [self.heic.read_bytes()]} if self.heic else {})

    def folder(self, count: int) -> Path:
        """So many JPEGs. Past the supply of photos they repeat, which is safe, as nothing keeps an answer."""
        if not (folder := self.scratch / f"photos-{count}").exists():
            folder.mkdir()
            for index in range(count):
                if index < len(self.jpegs):
                    (folder / f"{index}.jpg").write_bytes(self.jpegs[index])
                else:
                    os.link(folder / f"{index % len(self.jpegs)}.jpg", folder / f"{index}.jpg")
        return folder

    def _mosaic(self, across: int, first: int) -> Image.Image:
        """Enlarging one photo would leave it too little detail, and make it too quick to decode."""
        mosaic = Image.new("RGB", (across * WIDTH, across * HEIGHT))
        for index in range(across**2):
            tile = Image.open(io.BytesIO(self.jpegs[(first + index) % len(self.jpegs)]))
            mosaic.paste(tile, (index % across * WIDTH, index // across * HEIGHT))
        return mosaic


def line(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def heading(*cells: str) -> str:
    return f"\n{line(*cells)}\n{'|---' * len(cells)}|"


def _encode(image: Image.Image, format: str, **options: int) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()
