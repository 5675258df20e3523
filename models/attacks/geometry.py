"""Attacks by someone who guesses that the image will be mirrored and resized, but not how."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional as F

from pixrinse.models.attacks import Form
from pixrinse.models.attacks.forms import pgd_in_form
from pixrinse.models.attacks.pgd import pgd
from pixrinse.models.attacks.victim import Goal, Victim, lengths


def aware(victim: Victim, images: Tensor, goal: Goal, epsilon: float, steps: int, form: Form = "colour") -> Tensor:
    """PGD, each step through a random mirror and resize."""
    return pgd_in_form(jittered(victim), images, goal, epsilon, steps, form)


def momentum(victim: Victim, images: Tensor, goal: Goal, epsilon: float, steps: int) -> Tensor:
    """The same, along the running sum of normalised gradients (Dong et al., 2018; Xie et al., 2019)."""
    velocity = torch.zeros_like(images)

    def accumulate(gradient: Tensor) -> Tensor:
        return velocity.add_(gradient / lengths(gradient))

    return pgd(jittered(victim), images, goal, epsilon, steps, random_start=False, steer=accumulate)


def jittered(victim: Victim, size_step: int = 1) -> Victim:
    def model(images: Tensor) -> Tensor:
        side = images.shape[-1]
        sizes = range(side * 9 // 14, side * 8 // 7 + 1, size_step)  # From 144 to 256, for an input of 224.
        size = sizes[int(torch.randint(len(sizes), ()))]
        if torch.rand(()) < 0.5:
            images = images.flip(-1)
        return victim.model(F.interpolate(images, (size, size), mode="bilinear", antialias=True))

    return replace(victim, model=model)
