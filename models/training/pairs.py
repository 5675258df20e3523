"""Training pairs: clean images, and the directions in which attacks push them."""

from dataclasses import dataclass

import torch
from torch import Tensor

from pixrinse.models.attacks.geometry import aware
from pixrinse.models.attacks.pgd import pgd
from pixrinse.models.attacks.victim import Goal, Victim
from pixrinse.models.classifier import Classifier

CRAFTED_AT = 6 / 255
EPSILONS = torch.tensor([0, 0, 0, 0, 0, 2, 4, 4, 4, 6, 8, 12]) / 255


@dataclass(frozen=True)
class PairAttack:
    steps: int  # One step is FGSM from a random start.
    aware: bool = False  # Through a random mirror and resize.
    transfer: bool = False  # Against the surrogate.

    def direction(self, clean: Tensor, classifier: Classifier, surrogate: Classifier) -> Tensor:
        """The perturbation, scaled to [-1, 1]. It pushes away from the model's own prediction, so needs no labels."""
        model = surrogate if self.transfer else classifier
        attack = aware if self.aware else pgd
        attacked = attack(Victim(model), clean, Goal(model(clean).argmax(1)), CRAFTED_AT, self.steps)
        return (attacked - clean) / CRAFTED_AT


ATTACKS = [
    PairAttack(6, aware=True),
    PairAttack(1),
    PairAttack(6, aware=True, transfer=True),
    PairAttack(3, aware=True),
    PairAttack(3),
    PairAttack(1, transfer=True),
    PairAttack(6, aware=True),
    PairAttack(3, transfer=True),
]


def at_random_epsilons(clean: Tensor, direction: Tensor) -> Tensor:
    """Five images in twelve stay clean."""
    epsilon = EPSILONS[torch.randint(len(EPSILONS), (len(clean), 1, 1, 1))].to(clean.device)
    return (clean + epsilon * direction).clamp(0, 1)
