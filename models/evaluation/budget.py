"""The harness, not the attack, enforces the budget, on the 8-bit image that a caller could really send."""

import math

import torch
from torch import Tensor

from pixrinse.models.attacks.victim import lengths


def within_budget(clean: Tensor, attacked: Tensor, norm: str | None, epsilon: float | None) -> Tensor:
    delta = (attacked.clamp(0, 1) - clean) * 255
    if epsilon is not None and norm == "linf":
        levels = math.floor(epsilon * 255 + 1e-6)
        delta = delta.clamp(-levels, levels)
    elif epsilon is not None:  # Rounding can lengthen a perturbation, so search for the largest share that fits.
        low, high = torch.zeros_like(lengths(delta)), torch.ones_like(lengths(delta))
        for attempt in range(24):
            share = (low + high) / 2 if attempt else high
            fits = lengths((delta * share).round()) <= epsilon * 255
            low, high = share.where(fits, low), high.where(fits, share)
        delta = delta * low
    return clean + delta.round() / 255
