"""Detection: purifying changes the classifier's mind far more about an attacked image than about a clean one."""

import math

import numpy as np
from numpy.typing import NDArray

from pixrinse.models.engines.noise import Floats
from pixrinse.models.errors import CallerError
from pixrinse.models.profile import Profile

# An attack disturbs the unlikely classes too, and a clean image that is hard to call only trades the likely ones.
TEMPERATURE = 2


def probabilities(logits: NDArray[np.floating]) -> NDArray[np.floating]:
    weights: NDArray[np.floating] = np.exp(logits - logits.max(-1, keepdims=True))
    weights /= weights.sum(-1, keepdims=True)
    return weights


def suspicion(raw: Floats, purified: Floats) -> NDArray[np.float64]:
    """From two sets of logits, the Hellinger distance between the softened predictions, from 0 to 1.

    It is rounded, as a precise score would let a caller estimate the undefended classifier's gradient from it.
    """
    first, second = (np.sqrt(probabilities(logits.astype(float) / TEMPERATURE)) for logits in (raw, purified))
    distance: NDArray[np.float64] = np.linalg.norm(first - second, axis=-1) / math.sqrt(2)
    return distance.round(2)


def threshold_of(profile: Profile, purifier: str) -> float:
    """An image is suspicious if its score is over this."""
    threshold = profile.manifest.purifiers[purifier].detection_threshold
    if threshold is None:
        ready = [name for name, spec in profile.manifest.purifiers.items() if spec.detection_threshold is not None]
        raise CallerError(
            "not_calibrated",
            f"The purifier '{purifier}' has no detection threshold. The operator can set one with `pixrinse calibrate`."
            + (f" These have one: {', '.join(ready)}." if ready else ""),
        )
    return threshold
