"""The attacks of the diffusion guard's experiment. As in the paper, attacked images are not rounded to 8 bits."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import torch
from torch import Tensor

from pixrinse.models.attacks.carlini_wagner import carlini_wagner
from pixrinse.models.attacks.pgd import pgd
from pixrinse.models.attacks.victim import Goal, Model, Victim
from pixrinse.models.reproduce.batches import attacked_in_batches
from pixrinse.models.training.loop import mixed_precision

EPSILON = 0.3


@dataclass(frozen=True)
class Pgd:
    """Of several restarts, each image keeps the one of highest loss: none stops at its first success."""

    steps: int
    step_size: float
    restarts: int = 1
    draws: int = 1
    random_start: bool = True

    def __call__(self, model: Model, images: Tensor, goal: Goal) -> Tensor:
        victim = Victim(lambda batch: model(batch).float(), self.draws)
        with mixed_precision(images.device):
            tries = [
                pgd(victim, images, goal, EPSILON, self.steps, self.step_size, random_start=self.random_start)
                for _ in range(self.restarts)
            ]
        if self.restarts == 1:
            return tries[0]
        losses = torch.stack([goal.loss(victim.logits(attacked).double()) for attacked in tries])
        return torch.stack(tries)[losses.argmax(0), torch.arange(len(images), device=images.device)]


@dataclass(frozen=True)
class CarliniWagner:
    steps: int
    searches: int

    def __call__(self, model: Model, images: Tensor, goal: Goal) -> Tensor:
        # Most of a digit's pixels are black, where tanh is flat: the usual step of 0.01 would barely move them.
        return carlini_wagner(Victim(model), images, goal, self.steps, 0.2, self.searches, confidence=0)


Method = Callable[[Model, Tensor, Goal], Tensor]
FGSM = Pgd(steps=1, step_size=EPSILON, random_start=False)
PAPER_PGD = Pgd(steps=20, step_size=0.01, restarts=5)
SHORT_PGD = Pgd(steps=4, step_size=0.06)  # For training.


@dataclass(frozen=True)
class Trial:
    method: Method
    threat: Literal["transfer", "classifier", "adaptive"]
    labels: Literal["true", "predicted", "target"] = "true"
    sampled: bool = False
    same_as: str = ""  # An earlier trial that differs only in using true labels.


PAPER_TRIALS = {
    "white-pgd": Trial(PAPER_PGD, "classifier"),
    "white-fgsm": Trial(FGSM, "classifier"),
    "black-pgd": Trial(PAPER_PGD, "transfer"),
    "black-fgsm": Trial(FGSM, "transfer"),
}
TRIALS = {
    "clean": Trial(lambda model, images, goal: images, "transfer"),
    **PAPER_TRIALS,
    # A perturbation made from the true label carries that label, and a trained purifier learns to read it.
    **{f"{name}-predicted": replace(trial, labels="predicted", same_as=name) for name, trial in PAPER_TRIALS.items()},
    "targeted-pgd": Trial(PAPER_PGD, "classifier", labels="target"),
    "targeted-cw": Trial(CarliniWagner(steps=100, searches=3), "classifier", labels="target", sampled=True),
    "strong-pgd": Trial(Pgd(steps=20, step_size=0.04), "classifier", labels="predicted"),
    "adaptive": Trial(Pgd(steps=30, step_size=0.03, draws=4), "adaptive", sampled=True),
}


def attack(method: Method, model: Model, images: Tensor, labels: Tensor, targeted: bool = False) -> Tensor:
    return attacked_in_batches(partial(method, model), images, Goal(labels, targeted, rounded=False))
