"""The Square attack (Andriushchenko et al., 2020): random search in L-infinity, on scores alone."""

import math

import torch
from torch import Tensor

from pixrinse.models.attacks.victim import Goal, Victim

FIRST_AREA = 0.05
HALVINGS = (0.001, 0.005, 0.02, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8)  # The share of the queries at which the area halves.


def square(victim: Victim, images: Tensor, goal: Goal, epsilon: float, steps: int) -> Tensor:
    count, channels, height, width = images.shape

    def corners(columns: int) -> Tensor:
        return epsilon * (2 * torch.randint(2, (count, channels, 1, columns), device=images.device) - 1)

    best = (images + corners(width)).clamp(0, 1)
    best_margin = goal.margin(victim.logits(best))
    for step in range(1, steps):
        area = FIRST_AREA * height * width / 2 ** sum(step / steps > share for share in HALVINGS)
        side = max(1, round(math.sqrt(area)))
        top, left = (int(torch.randint(extent - side + 1, ())) for extent in (height, width))
        window = (..., slice(top, top + side), slice(left, left + side))
        candidate = best.clone()
        candidate[window] = (images[window] + corners(1)).clamp(0, 1)
        margin = goal.margin(victim.logits(candidate))
        better = margin >= best_margin  # Taking ties keeps the search moving where scores are coarse.
        best[better], best_margin[better] = candidate[better], margin[better]
    return best
