"""Labelled images to train on, whose classes need not be any profile's."""

import logging
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from hashlib import file_digest
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pixrinse.models.datasets.classes import Classes, some
from pixrinse.models.datasets.importing import read_files
from pixrinse.models.errors import CallerError
from pixrinse.models.geometry import Geometry
from pixrinse.models.images import Pixels

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Labelled:
    pixels: Pixels  # Mapped from a temporary file, so it may be larger than memory.
    labels: NDArray[np.int64]  # -1 where an image has none.
    names: list[list[str]]
    digest: str

    def split(self, share: float, seed: int) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """The rows to train on, and `share` of each class's rows to hold out."""
        rng = np.random.default_rng(seed)
        classes = [rng.permutation(np.flatnonzero(self.labels == label)) for label in range(len(self.names))]
        held, kept = zip(*(np.split(rows, [int(len(rows) * share)]) for rows in classes), strict=True)
        return np.concatenate(kept), np.concatenate(held)


def read_labelled(source: Path, geometry: Geometry, names: list[list[str]] | None = None) -> Labelled:
    """Without `names`, the classes are whatever the folders or the table of labels call them."""
    with ExitStack() as stack:
        scratch = stack.enter_context(tempfile.TemporaryFile())
        files = read_files(source if source.is_dir() else stack.enter_context(source.open("rb")), geometry, scratch)
        # In a label file, a comma would start another name.
        names = names or [[" ".join(name.replace(",", " ").split())] for name in files.class_names()]
        items = files.items(Classes(names))
        labels = np.full(len(files.rows), -1)
        labels[[item.row for item in items]] = [-1 if item.label is None else item.label for item in items]
        if len(set(labels.tolist()) - {-1}) < 2:
            message = f"{source} must hold at least two classes: a folder for each, or a labels.csv."
            raise CallerError("bad_labels", message)
        if skipped := [f"{name!r}: {reason}" for name, reason in sorted(files.skipped.items())]:
            log.warning("Skipping %d of the files. %s", len(skipped), some(skipped, 5))
        scratch.seek(0)
        digest = file_digest(scratch, "sha256")
        digest.update(labels.tobytes())
        pixels = np.memmap(scratch, np.uint8, "c", shape=(len(labels), geometry.size, geometry.size, 3))
    return Labelled(pixels, labels, names, digest.hexdigest()[:16])
