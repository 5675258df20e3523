"""An endless, seeded sequence of crops from a folder of photos."""

import copy
import io
import logging
import random
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from pixrinse.models.datasets.sources import members, naming_damage
from pixrinse.models.errors import CallerError
from pixrinse.models.geometry import Geometry
from pixrinse.models.images import FORMATS, Pixels, decode
from pixrinse.models.system.files import files_under
from pixrinse.models.system.hardware import cores

log = logging.getLogger(__name__)

MAX_LOADERS = 6
MIN_HELD_OUT, MAX_HELD_OUT = 40, 400


class Photos(Dataset[Pixels]):
    """Every image under a folder, at any depth, or in an archive. No photo comes twice until all have come.

    A folder's files are read as they are drawn, so it may be huge. Without `vary`, nothing is flipped or zoomed.
    """

    def __init__(self, source: Path, size: int, vary: bool = True, seed: int = 0) -> None:
        self.size = size
        self.vary = vary
        self.seed = seed
        self.files = _files(source)
        random.Random(seed).shuffle(self.files)
        self._unreadable: set[str] = set()
        if not any(self._crop(index, 0) is not None for index in range(len(self.files))):
            raise CallerError("no_images", f"There is no readable image in {source}.")

    def __getitem__(self, index: int) -> Pixels:
        while (crop := self._crop(index % len(self.files), index)) is None:
            index += 1
        return crop

    def hold_out(self) -> list[Pixels]:
        """Takes a tenth of the files out of the sequence, to set a threshold by, unless that is too few.

        A purifier agrees too well with the classifier on photos that it was trained on.
        """
        if (count := min(len(self.files) // 10, MAX_HELD_OUT)) < MIN_HELD_OUT:
            return []
        held = copy.copy(self)
        held.files, self.files, held.vary = self.files[:count], self.files[count:], False
        return [crop for file in range(count) if (crop := held._crop(file, 0)) is not None]

    def rounds(self, numbers: range, count: int) -> Iterator[Tensor]:
        """The pixels of `count` crops for each round. Spare cores prepare them ahead."""
        indices = range(numbers.start * count, numbers.stop * count)
        loaders = max(0, min(cores() - 2, MAX_LOADERS))
        # Its own generator, so that loading leaves torch's random numbers alone.
        return iter(DataLoader(self, count, sampler=indices, num_workers=loaders, generator=torch.Generator()))

    def _crop(self, file: int, draw: int) -> Pixels | None:
        name, read = self.files[file]
        rng = random.Random(f"{self.seed}/{draw}")
        try:
            side = self._zoomed_side(data := read(), rng)
            square = decode(data, Geometry(size=side, resize=side))
        except (CallerError, OSError) as error:
            if name not in self._unreadable:
                log.warning("Skipping %r: %s", name, error)
            self._unreadable.add(name)
            return None
        top, left = (rng.randint(0, side - self.size) for _ in range(2))
        crop = square[top : top + self.size, left : left + self.size]
        return np.ascontiguousarray(crop[:, ::-1] if self.vary and rng.random() < 0.5 else crop)

    def _zoomed_side(self, data: bytes, rng: random.Random) -> int:
        """Never past the photo's own: an enlarged photo is blurred, and would teach the purifier to blur."""
        with suppress(Exception):  # The decoder names the fault.
            largest = min(self.size * 5 // 4, *Image.open(io.BytesIO(data), formats=FORMATS).size)
            if self.vary and largest > self.size:
                return rng.randint(self.size, largest)
        return self.size


def _files(source: Path) -> list[tuple[str, Callable[[], bytes]]]:
    if source.is_dir():
        return [(name, path.read_bytes) for name, path in files_under(source) if _is_not_table(name)]
    with source.open("rb") as file, naming_damage():
        return [(m.name, partial(bytes, m.read())) for m in members(file) if _is_not_table(m.name)]


def _is_not_table(name: str) -> bool:
    return not name.lower().endswith(".csv")
