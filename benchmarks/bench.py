"""What the rows of run.py share: their inputs, and the form of their results."""

import io
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from PIL import Image, ImageOps

from pixrinse.models.profile import Profile

HERE = Path(__file__).parent
PIXRINSE = str(Path(sys.executable).with_name("pixrinse"))
WIDTH, HEIGHT = 500, 375
DATA = Path(os.environ.get("PIXRINSE_TEST_DATA", "/nonexistent"))


def usual_photos() -> Path:
    """The public training photos, if they are here, and otherwise the four samples."""
    return DATA / "photos-train" if DATA.exists() else HERE.parent / "models/samples"


@dataclass
class Row:
    work: str
    peer: str
    ours: float
    theirs: float | None
    unit: str  # More is better only for a rate, such as "images/s".
    target: str = ""

    @property
    def gain(self) -> float:
        return self.ours / self.theirs if self.unit.endswith("/s") else self.theirs / self.ours


def summary(runs: list[Row]) -> str:
    """One line for the same row of several runs. A gain is between the two sides of one run."""
    first = runs[0]
    cells = [_spread([row.ours for row in runs], f" {first.unit}"), "", ""]
    if first.theirs:
        cells[1:] = _spread([row.theirs for row in runs], f" {first.unit}"), _spread([row.gain for row in runs], "x")
    return line(first.work, first.peer, *cells, first.target)


def _spread(values: list[float], unit: str) -> str:
    """The median, and the least and the most."""
    median = statistics.median(values)
    decimals = 0 if median > 99 else 1 if median > 9 else 2
    extremes = f" ({min(values):,.{decimals}f} to {max(values):,.{decimals}f})" if len(values) > 1 else ""
    return f"{median:,.{decimals}f}{unit}{extremes}"


def seconds_of(function: Callable[..., object], *arguments: object) -> float:
    started = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - started


def output_of(command: list[object], **env: object) -> str:
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | env)
    if result.returncode:
        raise RuntimeError(f"{command} failed:\n{result.stderr[-2000:]}")
    return result.stdout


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
