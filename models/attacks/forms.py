"""PGD whose change is grey or smooth. Such a change looks less like noise, so more of it passes a purifier."""

from dataclasses import replace

from torch import Tensor
from torch.nn import functional as F

from pixrinse.models.attacks import Form
from pixrinse.models.attacks.pgd import pgd
from pixrinse.models.attacks.victim import Goal, Victim

NO_CHANGE = 0.5


def pgd_in_form(victim: Victim, images: Tensor, goal: Goal, epsilon: float, steps: int, form: Form) -> Tensor:
    """PGD runs on a pattern with one channel (grey) or half the resolution (smooth), which is spread over the image."""
    if form == "colour":
        return pgd(victim, images, goal, epsilon, steps)
    count, channels, height, width = images.shape
    shape = (count, 1, height, width) if form == "grey" else (count, channels, -(-height // 2), -(-width // 2))
    reach = min(epsilon, NO_CHANGE)  # The pattern, like an image, stays between 0 and 1.

    def apply(pattern: Tensor) -> Tensor:
        change = (pattern - NO_CHANGE) * (epsilon / reach)
        return (images + F.interpolate(change, (height, width), mode="bilinear")).clamp(0, 1)

    through_pattern = replace(victim, model=lambda pattern: victim.model(apply(pattern)))
    return apply(pgd(through_pattern, images.new_full(shape, NO_CHANGE), goal, reach, steps))
