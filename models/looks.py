"""The rule for two looks: a cheap first look answers if it is sure, and otherwise the full look joins it.

Engines apply the rule to NumPy arrays and `Defence` to torch tensors, so it is written for both.
Logits have the shape (N, classes).
"""

from typing import Any

FIRST_LOOK = " (first look)"
FIRST_LOOK_WEIGHT = 0.3
SMALL = 64  # Images under this size have no resolution to spare, so no look reduces or crops them.
# A classifier of one size would undo a plain enlargement, and the attack would fit again. So its look is cropped.
ONE_SIZE_ZOOM = 1.14


def is_unsure[Logits: Any](library: Any, logits: Logits, margin: float) -> Logits:
    """For each image, whether a second class is within `margin` of the top logit. `library` is numpy or torch."""
    top = library.amax(logits, -1)
    contenders = logits > top[:, None] - margin
    unsure: Logits = contenders.sum(-1) > 1
    return unsure


def combine[Logits: Any](first: Logits, full: Logits) -> Logits:
    """The logits of an image that got both looks."""
    combined: Logits = first * FIRST_LOOK_WEIGHT + full * (1 - FIRST_LOOK_WEIGHT)
    return combined


def first_look_of(purifier: str) -> str:
    """The name under which an engine holds a purifier's first look. The full look has the purifier's own name."""
    return purifier + FIRST_LOOK


def purifier_of(look: str) -> str:
    return look.removesuffix(FIRST_LOOK)
