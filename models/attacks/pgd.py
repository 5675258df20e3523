"""Projected gradient descent (Madry et al., 2018), and its forerunners FGSM and I-FGSM.

None stops at its first success: a barely adversarial image is easy to purify.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from pixrinse.models.attacks.victim import Goal, Victim, lengths


def fgsm(victim: Victim, images: Tensor, goal: Goal, epsilon: float) -> Tensor:
    return ifgsm(victim, images, goal, epsilon, steps=1, step_size=epsilon)


def ifgsm(
    victim: Victim, images: Tensor, goal: Goal, epsilon: float, steps: int, step_size: float | None = None
) -> Tensor:
    return pgd(victim, images, goal, epsilon, steps, step_size, random_start=False)


def pgd(
    victim: Victim,
    images: Tensor,
    goal: Goal,
    epsilon: float,
    steps: int,
    step_size: float | None = None,
    norm: str = "linf",
    *,
    random_start: bool = True,
    steer: Callable[[Tensor], Tensor] = lambda gradient: gradient,
) -> Tensor:
    def project(delta: Tensor) -> Tensor:
        inside = delta.clamp(-epsilon, epsilon) if norm == "linf" else delta * (epsilon / lengths(delta)).clamp(max=1)
        return (images + inside).clamp(0, 1)

    attacked = project(epsilon * (2 * torch.rand_like(images) - 1)) if random_start else images
    for _ in range(steps):
        gradient = steer(*victim.gradients(attacked, goal.loss))
        direction = gradient.sign() if norm == "linf" else gradient / lengths(gradient)
        attacked = project(attacked - images + (step_size or 2.5 * epsilon / steps) * direction)
    return attacked
