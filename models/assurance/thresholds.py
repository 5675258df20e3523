"""Sets a purifier's detection threshold, on clean images."""

import logging
import math
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from itertools import batched
from pathlib import Path

import numpy as np

from pixrinse.models.assurance.detection import suspicion
from pixrinse.models.datasets.importing import read_files
from pixrinse.models.engines import load_engine
from pixrinse.models.engines.base import Engine, Sample
from pixrinse.models.errors import CallerError
from pixrinse.models.images import Pixels
from pixrinse.models.profile import Profile

log = logging.getLogger(__name__)

FALSE_ALARMS = 0.03


def measure_threshold(
    engine: Engine, purifier: str, images: Iterable[Pixels], false_alarms: float = FALSE_ALARMS
) -> float:
    """The lowest that a new clean image, drawn as these were, exceeds with a chance of at most `false_alarms`."""
    scores: list[float] = []
    samples = (Sample(pixels, seed) for seed, pixels in enumerate(images))
    for batch in batched(samples, engine.batch_size, strict=False):
        scores += suspicion(engine.classify("none", batch), engine.classify(purifier, batch)).tolist()
    alarms = math.floor(false_alarms * (len(scores) + 1))  # The new image is as likely to take any rank among them.
    if not alarms:
        raise CallerError(
            "no_images",
            f"{false_alarms:.1%} false alarms take {math.ceil(1 / false_alarms) - 1} clean images or more to "
            f"calibrate, and there are {len(scores)}.",
        )
    return sorted(scores)[-alarms]


def store_threshold(folder: Path, purifier: str, threshold: float) -> None:
    manifest = Profile(folder.resolve()).manifest
    manifest.purifiers[purifier] = manifest.purifiers[purifier].model_copy(update={"detection_threshold": threshold})
    manifest.save(folder)


def calibrate(profile: Profile, purifier: str, images: Iterable[Pixels], engine: Engine | None = None) -> float:
    """Measures the threshold, by default in torch, and stores it. Open the profile again to see it."""
    threshold = measure_threshold(engine or load_engine(profile, profile.folder, "torch"), purifier, images)
    store_threshold(profile.folder, purifier, threshold)
    return threshold


def clean_images(source: Path, profile: Profile) -> Iterator[Pixels]:
    """Those of a folder or an archive, as /classify would decode them."""
    size = profile.manifest.input.size
    with tempfile.TemporaryFile() as pixels, nullcontext(source) if source.is_dir() else source.open("rb") as opened:
        for name, reason in read_files(opened, profile.manifest.input, pixels).skipped.items():
            log.warning("Skipping %r: %s", name, reason)
        pixels.seek(0)
        while data := pixels.read(size * size * 3):
            yield np.frombuffer(data, np.uint8).reshape(size, size, 3)
