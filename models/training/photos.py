"""Random crops from a folder of photos."""

import logging
import random
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from pixrinse.models.datasets.sources import is_clutter
from pixrinse.models.errors import CallerError
from pixrinse.models.images import Pixels, decode
from pixrinse.models.profile import Geometry
from pixrinse.models.tensors import to_images

log = logging.getLogger(__name__)


class Photos:
    """Every image under a folder, at any depth. Files are read as they are drawn, so the folder may be huge."""

    def __init__(self, folder: Path, size: int) -> None:
        self.folder = folder
        self.size = size
        self.files = sorted(
            path for path in folder.rglob("*") if path.is_file() and not is_clutter(path.relative_to(folder).as_posix())
        )
        self._unreadable: set[Path] = set()

    def draw(self, count: int, rng: random.Random) -> Tensor:
        """No photo is drawn twice until all have been drawn."""
        crops: list[Pixels] = []
        while len(crops) < count:
            if len(self._unreadable) == len(self.files):
                raise CallerError("no_images", f"There is no readable image in {self.folder}.")
            for path in rng.sample(self.files, len(self.files)):
                try:
                    crops.append(self._crop(path, rng))
                except (CallerError, OSError) as error:
                    if path not in self._unreadable:
                        log.warning("Skipping %r: %s", str(path), error)
                    self._unreadable.add(path)
                if len(crops) == count:
                    break
        return to_images(torch.from_numpy(np.stack(crops)))

    def _crop(self, path: Path, rng: random.Random) -> Pixels:
        side = rng.randint(self.size, self.size * 5 // 4)
        top, left = (rng.randint(0, side - self.size) for _ in range(2))
        square = decode(path.read_bytes(), Geometry(size=side, resize=side))
        return square[top : top + self.size, left : left + self.size][:, :: rng.choice([1, -1])]
