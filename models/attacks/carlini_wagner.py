"""Carlini and Wagner's L2 attack (2017)."""

import torch
from torch import Tensor

from pixrinse.models.attacks.victim import Goal, Victim, lengths

FIRST_WEIGHT = 1.0


def carlini_wagner(
    victim: Victim, images: Tensor, goal: Goal, steps: int, step_size: float, searches: int, confidence: float
) -> Tensor:
    """Minimises distance squared + weight * shortfall in the margin, searching for each image's weight."""
    best, best_length = images.clone(), torch.full((len(images),), torch.inf, device=images.device)
    weight = torch.full_like(best_length, FIRST_WEIGHT)
    too_low, enough = torch.zeros_like(weight), best_length.clone()

    def penalty(logits: Tensor) -> Tensor:
        return weight * (confidence - goal.margin(logits)).clamp(min=0)

    for _ in range(searches):
        unbounded = torch.atanh((2 * images - 1) * 0.999999).requires_grad_()
        optimizer = torch.optim.Adam([unbounded], step_size)
        succeeded = torch.zeros_like(weight, dtype=torch.bool)
        for _ in range(steps):
            smooth = (unbounded.tanh() + 1) / 2
            # The margin is taken on the rounded image: the smallest perturbations do not survive being saved.
            candidate = goal.snap(smooth.detach())
            length, reached = lengths(candidate - images).flatten(), goal.margin(victim.logits(candidate)) > confidence
            better = reached & (length < best_length)
            best[better], best_length[better] = candidate[better], length[better]
            succeeded |= reached
            [gradient] = victim.gradients(candidate, penalty)
            optimizer.zero_grad()
            smooth.backward(gradient + 2 * (smooth.detach() - images))
            optimizer.step()
        too_low, enough = too_low.where(succeeded, weight), weight.where(succeeded, enough)
        weight = torch.where(enough.isinf(), 10 * weight, (too_low + enough) / 2)
    return best
