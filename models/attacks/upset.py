"""UPSET (Sarkar et al., 2017), as we read the IDP paper's settings: a perturbation for each target class."""

import torch
from torch import Tensor

from pixrinse.models.attacks.victim import Goal, Victim


def upset(
    victim: Victim, images: Tensor, target: int, epsilon: float, steps: int, step_size: float, *, batch: int = 8
) -> Tensor:
    """One perturbation that steers all of `images` to `target`, after `steps` passes of Adam over them."""
    pattern = torch.zeros_like(images[0])  # In units of epsilon.
    optimizer = torch.optim.Adam([pattern], step_size, maximize=True)
    for _ in range(steps):
        for some in images[torch.randperm(len(images))].split(batch):
            goal = Goal(torch.full((len(some),), target, device=images.device), targeted=True)
            pattern.grad = victim.gradients((some + epsilon * pattern).clamp(0, 1), goal.loss)[0].mean(0)
            optimizer.step()
            pattern.clamp_(-1, 1)
    return epsilon * pattern
