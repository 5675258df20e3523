"""Training pairs: clean images, and the directions in which attacks push them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from pixrinse.models.attacks import Form
from pixrinse.models.attacks.forms import pgd_in_form
from pixrinse.models.attacks.geometry import jittered
from pixrinse.models.attacks.victim import Goal, Model, Victim

SIZE_STEPS = 14  # Aware attacks keep to a few sizes, as a GPU plans its convolutions anew for each.

Target = Literal["stock", "surrogate", "adapted"]


@dataclass(frozen=True)
class PairAttack:
    target: Target
    steps: int  # One step is FGSM from a random start.
    aware: bool = False  # Through a random mirror and resize.
    form: Form = "colour"

    def direction(self, clean: Tensor, labels: Tensor, models: Mapping[Target, Model], epsilon: float) -> Tensor:
        """The perturbation, scaled to [-1, 1]."""
        victim = Victim(models[self.target])
        victim = jittered(victim, max(1, clean.shape[-1] // SIZE_STEPS)) if self.aware else victim
        return (pgd_in_form(victim, clean, Goal(labels), epsilon, self.steps, self.form) - clean) / epsilon


def at_random_epsilons(clean: Tensor, direction: Tensor, epsilons: Tensor) -> Tensor:
    epsilon = epsilons[torch.randint(len(epsilons), (len(clean), 1, 1, 1), device=clean.device)]
    return (clean + epsilon * direction).clamp(0, 1)
