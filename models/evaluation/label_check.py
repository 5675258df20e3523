"""Checks a dataset's labels against the undefended classifier. Wrong labels would make every figure meaningless."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.stats import binom

from pixrinse.models.errors import CallerError

SAMPLE = 128  # Images that are checked before any attack.
LEVEL = 0.05
# Skill is accuracy on a scale from chance, at 0, to perfect, at 1.
WORKING_SKILL = 0.5
SUSPECT_SKILL = 0.25
UNPROVEN_SKILL = 0.6  # What it takes instead, where the images are too few to rule out chance.
OVERRIDE = "If the labels are right, set `trust_labels` (--trust-labels) to go on regardless."


@dataclass(frozen=True)
class Fit:
    fault: str | None  # Why the labels are suspect, and what to try.
    certain: bool = False  # Whether there are images enough to stop the job for it.


def fit_of(labels: Sequence[int], predictions: Sequence[int], classes: int) -> Fit:
    truth, predicted = np.array(labels), np.array(predictions)
    count, right = len(truth), int((truth == predicted).sum())
    found = f"The undefended classifier gets {right} of {count} clean images right"
    shifts = {
        -1: "one less. If the indices count from 1, set `first_index` to 1 (--first-index 1) and import them again.",
        1: "one more. If `first_index` was set to 1, leave it out and import them again.",
    }
    for shift, advice in shifts.items():
        shifted = truth + shift
        fitting = int((shifted == predicted).sum())
        if fitting > 3 * right and 4 * fitting >= count and shifted.min() >= 0 and shifted.max() < classes:
            return Fit(f"{found}, but {fitting} if each label is {advice}", certain=fitting >= 3)

    chance = _chance(truth, predicted, classes)
    skill = (right / count - chance) / (1 - chance)
    beats_chance = binom.sf(right - 1, count, chance) < LEVEL
    if skill >= (SUSPECT_SKILL if beats_chance else UNPROVEN_SKILL):
        return Fit(None)
    surely_poor = binom.cdf(right, count, chance + WORKING_SKILL * (1 - chance)) < LEVEL
    return Fit(
        f"{found}, which is {'little' if beats_chance else 'no'} better than chance. The labels may be from another "
        "column (`label_column`), or number the classes in another order than the profile: use the classes' names.",
        certain=bool(surely_poor and binom.sf(right - 1, count, chance) > LEVEL / 5),
    )


def _chance(truth: np.ndarray, predicted: np.ndarray, classes: int) -> float:
    """The accuracy to expect if the labels were dealt at random, from the classes that they use."""
    used = np.unique(truth)
    among_used = np.isin(predicted, used).mean() / len(used) if len(used) > 1 else 0
    return max(1 / max(classes, 2), float(among_used))


def sample_positions(count: int) -> list[int]:
    """Spread evenly, as a dataset is often in order of class."""
    size = min(count, SAMPLE)
    return [number * count // size for number in range(size)]


def require_fit(labels: Sequence[int], predictions: Sequence[int], classes: int) -> None:
    fit = fit_of(labels, predictions, classes)
    if fit.certain:
        raise CallerError("suspect_labels", f"{fit.fault} {OVERRIDE}")
