"""An endless, seeded sequence of crops from a user's photos."""

import logging
import random
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from pixrinse.models.datasets import splits
from pixrinse.models.datasets.classes import Classes, some
from pixrinse.models.datasets.contents import Contents, survey
from pixrinse.models.datasets.labelling import Labeller
from pixrinse.models.datasets.records import LabelOptions
from pixrinse.models.datasets.sources import naming_damage
from pixrinse.models.datasets.tables.table import IMAGE_NAME
from pixrinse.models.errors import CallerError
from pixrinse.models.geometry import Geometry
from pixrinse.models.images import Pixels, decode_bounded, size_bounded
from pixrinse.models.profile import Profile
from pixrinse.models.system.files import files_under
from pixrinse.models.system.hardware import cores

log = logging.getLogger(__name__)

MAX_LOADERS = 6
MAX_HELD_OUT = 400


@dataclass(frozen=True)
class Photo:
    name: str
    read: Callable[[], bytes]
    label: int | None = None


@dataclass(frozen=True)
class HeldOut:
    pixels: list[Pixels]  # As the service would decode them.
    labels: list[int] | None
    is_apart: bool  # False if there were too few files to take any out of training.


class Photos:
    """Every image under a folder, at any depth, or in an archive. No photo comes twice until all have come.

    A folder's files are read as they are drawn, so it may be huge. Without `vary`, nothing is flipped or zoomed.
    """

    def __init__(self, source: Path, profile: Profile, vary: bool, seed: int, options: LabelOptions) -> None:
        self.geometry = profile.manifest.input
        self.vary = vary
        self.seed = seed
        self.files = _files(source, profile, options)
        random.Random(seed).shuffle(self.files)
        self._unreadable: set[str] = set()
        if not any(self._crop(file, 0) is not None for file in self.files):
            raise CallerError("no_images", f"There is no readable image in {source}.")

    def __getitem__(self, index: int) -> Pixels:
        for draw in range(index, index + len(self.files)):
            crop = self._crop(self.files[draw % len(self.files)], draw)
            if crop is not None:
                return crop
        raise CallerError("no_images", "None of the images to train on can be read.")

    def hold_out(self) -> HeldOut:
        """Takes a tenth of the files out of the sequence. A purifier does too well on those that it is trained on."""
        count = min(len(self.files) // 10, MAX_HELD_OUT)
        held = self._served(self.files[:count], is_apart=True)
        if not held.pixels:
            return self._served(self.files[:MAX_HELD_OUT], is_apart=False)
        self.files = self.files[count:]
        return held

    @contextmanager
    def rounds(self, rounds: int, count: int) -> Iterator[Callable[[int], Tensor]]:
        """Gives the pixels of `count` crops for each round, in order from any. Threads prepare a round ahead."""
        pool = ThreadPoolExecutor(max(1, min(cores() - 2, MAX_LOADERS)), "loader")
        crops: Iterator[Pixels] | None = None

        def pixels(number: int) -> Tensor:
            nonlocal crops
            if crops is None:
                crops = pool.map(self.__getitem__, range(number * count, rounds * count), buffersize=count)
            return torch.from_numpy(np.stack(list(islice(crops, count))))

        try:
            yield pixels
        finally:
            pool.shutdown(cancel_futures=True)

    def _served(self, files: list[Photo], is_apart: bool) -> HeldOut:
        pixels, labels = [], []
        for file in files:
            try:
                pixels.append(decode_bounded(file.read(), self.geometry))
                labels.append(file.label)
            except (CallerError, OSError) as error:
                self._skip(file, error)
        known = [label for label in labels if label is not None]
        return HeldOut(pixels, known if len(known) == len(labels) else None, is_apart)

    def _crop(self, file: Photo, draw: int) -> Pixels | None:
        rng, size = random.Random(f"{self.seed}/{draw}"), self.geometry.size
        try:
            data = file.read()
            side = self._zoomed_side(data, rng)
            square = decode_bounded(
                data, Geometry(size=side, resize=side, fit=self.geometry.fit, fill=self.geometry.fill)
            )
        except (CallerError, OSError) as error:
            self._skip(file, error)
            return None
        top, left = (rng.randint(0, side - size) for _ in range(2))
        crop = square[top : top + size, left : left + size]
        return np.ascontiguousarray(crop[:, ::-1] if self.vary and rng.random() < 0.5 else crop)

    def _zoomed_side(self, data: bytes, rng: random.Random) -> int:
        """Never past the photo's own: an enlarged photo is blurred, and would teach the purifier to blur."""
        size = self.geometry.size
        largest = min(size * 5 // 4, *size_bounded(data)) if self.vary else size
        return rng.randint(size, largest) if largest > size else size

    def _skip(self, file: Photo, error: Exception) -> None:
        if file.name not in self._unreadable:
            log.warning("Skipping %r: %s", file.name, error)
        self._unreadable.add(file.name)


def _files(source: Path, profile: Profile, options: LabelOptions) -> list[Photo]:
    try:
        with survey(source, options.split) as contents, naming_damage():
            return _surveyed(contents, profile, options)
    except CallerError as error:
        if error.code != "dataset_too_large" or not source.is_dir():
            raise
    # A folder has no limit here. Beyond that of datasets, its labels are not read.
    paths = {name: path for name, path in files_under(source) if IMAGE_NAME.fullmatch(name)}
    return [Photo(name, paths[name].read_bytes) for name in splits.select(list(paths), options.split)]


def _surveyed(contents: Contents, profile: Profile, options: LabelOptions) -> list[Photo]:
    if contents.others:
        log.warning("Skipping what is not an image: %s", some([repr(name) for name in contents.others]))
    if not contents.images:
        return []
    classes = Classes(profile.names, options.first_index)
    try:
        labeller = Labeller(contents, options, classes)
        names, labels = labeller.images, labeller.label(classes).labels
    except CallerError as error:
        # Training needs no labels, so the folders may be called anything, unless the user said how to read them.
        if error.code == "split_needed" or options.model_dump(exclude={"split"}, exclude_defaults=True):
            raise
        names, labels = splits.select(contents.images, None if contents.split else options.split), {}
    files = []
    for member in contents.members(names):
        try:
            read = member.path.read_bytes if member.path else partial(bytes, member.read())
            files.append(Photo(member.name, read, labels.get(member.name)))
        except CallerError as error:
            log.warning("Skipping %r: %s", member.name, error)
    return files
