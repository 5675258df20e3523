"""Sets a purifier's detection threshold, on clean images."""

import json
import math
from collections.abc import Iterable
from itertools import islice

from pixrinse.models.detection import suspicion
from pixrinse.models.engines import load_engine
from pixrinse.models.engines.base import Engine, Sample
from pixrinse.models.errors import CallerError
from pixrinse.models.files import replacing
from pixrinse.models.images import Pixels
from pixrinse.models.profile import MANIFEST, Profile

FALSE_ALARMS = 0.03


def measure_threshold(
    engine: Engine, purifier: str, images: Iterable[Pixels], false_alarms: float = FALSE_ALARMS
) -> float:
    """The lowest that a new clean image, drawn as these were, exceeds with a chance of at most `false_alarms`."""
    scores: list[float] = []
    samples = (Sample(pixels, seed) for seed, pixels in enumerate(images))
    while batch := list(islice(samples, engine.batch_size)):
        scores += suspicion(engine.classify("none", batch), engine.classify(purifier, batch)).tolist()
    alarms = math.floor(false_alarms * (len(scores) + 1))  # The new image is as likely to take any rank among them.
    if not alarms:
        raise CallerError(
            "no_images",
            f"{false_alarms:.1%} false alarms take {math.ceil(1 / false_alarms) - 1} clean images or more to "
            f"calibrate, and there are {len(scores)}.",
        )
    return sorted(scores)[-alarms]


def calibrate(
    profile: Profile,
    purifier: str,
    images: Iterable[Pixels],
    false_alarms: float = FALSE_ALARMS,
    engine: Engine | None = None,
) -> float:
    """Measures the threshold, by default in torch, and writes it to profile.json. Open the profile again to see it."""
    engine = engine or load_engine(profile, profile.folder, "torch")
    threshold = measure_threshold(engine, purifier, images, false_alarms)
    manifest = json.loads((path := profile.folder / MANIFEST).read_text("utf-8-sig"))
    manifest["purifiers"][purifier]["detection_threshold"] = threshold
    with replacing(path) as draft:
        draft.write_text(json.dumps(manifest, indent=2) + "\n")
    return threshold
