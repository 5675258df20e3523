"""Labelled images to train on, whose classes need not be any profile's."""

import logging
import random
import statistics
import tempfile
from dataclasses import dataclass
from hashlib import file_digest
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pixrinse.models.datasets.classes import Classes, some
from pixrinse.models.datasets.contents import survey
from pixrinse.models.datasets.decoding import decode_images
from pixrinse.models.datasets.labelling import Labeller, no_images
from pixrinse.models.datasets.records import LabelOptions
from pixrinse.models.datasets.sources import naming_damage
from pixrinse.models.errors import CallerError
from pixrinse.models.geometry import Geometry
from pixrinse.models.images import Pixels, decode_whole

log = logging.getLogger(__name__)

OUTLINED = 25  # Images
OUTLINED_SIDE = 1024


@dataclass(frozen=True)
class Labelled:
    pixels: Pixels  # Mapped from a temporary file, so it may be larger than memory.
    labels: NDArray[np.int64]
    names: list[list[str]]
    digest: str

    def split(self, share: float, seed: int) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """The rows to train on, and `share` of each class's rows to hold out."""
        rng = np.random.default_rng(seed)
        classes = [rng.permutation(np.flatnonzero(self.labels == label)) for label in range(len(self.names))]
        held, kept = zip(*(np.split(rows, [int(len(rows) * share)]) for rows in classes), strict=True)
        return np.concatenate(kept), np.concatenate(held)


@dataclass(frozen=True)
class Outline:
    """What a dataset is like, going by its labels and a few of its images."""

    classes: int
    side: int  # The median of the images' shorter sides, if that is small.
    is_grey: bool


def outline(source: Path, options: LabelOptions) -> Outline:
    with survey(source, options.split) as contents, naming_damage():
        labeller = Labeller(contents, options, Classes([], options.first_index))
        classes = len(labeller.class_names())
        chosen = random.Random(0).sample(labeller.images, min(OUTLINED, len(labeller.images)))
        images, skipped = [], {}
        for member in contents.members(chosen):
            try:
                images.append(decode_whole(member.read(), OUTLINED_SIDE))
            except CallerError as error:
                skipped[member.name] = str(error)
    if not images:
        raise no_images(skipped)
    side = statistics.median_low(min(image.shape[:2]) for image in images)
    return Outline(classes, side, is_grey=all((image == image[..., :1]).all() for image in images))


def read_labelled(
    source: Path,
    geometry: Geometry,
    names: list[list[str]] | None = None,
    options: LabelOptions | None = None,
    limit: int | None = None,
) -> Labelled:
    """Without `names`, the classes are whatever the folders or the table of labels call them.

    With `limit`, only that many images are decoded. They are a random sample, and the same one each time.
    """
    options = options or LabelOptions()
    with survey(source, options.split) as contents, tempfile.TemporaryFile() as scratch:
        labeller = Labeller(contents, options, Classes(names or [], options.first_index))
        # In a label file, a comma would start another name.
        names = names or [[" ".join(name.replace(",", " ").split())] for name in labeller.class_names()]
        labelling = labeller.label(Classes(names, options.first_index))
        chosen = list(labelling.labels)
        if limit and limit < len(chosen):
            chosen = random.Random(0).sample(chosen, limit)
        decoded = decode_images(contents, chosen, geometry, scratch)
        if not decoded.images:
            raise no_images(decoded.skipped)
        found = [labelling.labels[name] for name in decoded.images]
        if len(set(labelling.labels.values() if limit else found)) < 2:
            message = f"{source} must hold at least two classes: a folder for each, or a labels.csv."
            raise CallerError("bad_labels", message)
        labels = np.array(found, np.int64)
        skipped = [f"{name!r}: {reason}" for name, reason in sorted((decoded.skipped | labelling.skipped).items())]
        if skipped:
            log.warning("Skipping %d of the files. %s", len(skipped), some(skipped, 5))
        scratch.seek(0)
        digest = file_digest(scratch, "sha256")
        digest.update(labels.tobytes())
        pixels = np.memmap(scratch, np.uint8, "c", shape=(len(labels), geometry.size, geometry.size, 3))
    return Labelled(pixels, labels, names, digest.hexdigest()[:16])
