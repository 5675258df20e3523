"""Projected gradient descent (Madry et al., 2018)."""

import torch
from torch import Tensor
from torch.nn import functional as F

from pixrinse.models.attacks.victim import Victim


def pgd(
    victim: Victim, images: Tensor, labels: Tensor, epsilon: float, steps: int, generator: torch.Generator
) -> Tensor:
    """L-infinity, from a random start. It never stops early: a barely adversarial image is easy to purify."""
    low, high = (images - epsilon).clamp(min=0), (images + epsilon).clamp(max=1)
    start = torch.rand(images.shape, generator=generator).to(images.device) * 2 - 1
    attacked = (images + epsilon * start).clamp(low, high)
    for _ in range(steps):
        gradient = victim.gradient(attacked, lambda logits: F.cross_entropy(logits, labels, reduction="none"))
        attacked = (attacked + 2.5 * epsilon / steps * gradient.sign()).clamp(low, high)
    return attacked
