"""Measures a defence against an attacker who has its gradients, by how far each image's true class still leads."""

import math
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from pixrinse.models.attacks.pgd import pgd
from pixrinse.models.attacks.victim import Goal, Victim
from pixrinse.models.defence import Defence

DRAWS = 4  # Of a random purifier's noise, for each gradient.

Attacks = Sequence[tuple[type[Goal], int]]  # PGD's loss and its steps, for each attack in turn.


@dataclass(frozen=True)
class Margins:
    """For each image, the true class's logit less the best other one. It is positive if the answer is right."""

    clean: Tensor
    attacked: Tensor

    def __len__(self) -> int:
        return len(self.clean)

    def accuracy(self) -> tuple[float, float]:
        return share(self.clean > 0), share(self.attacked > 0)


def share(flags: Tensor) -> float:
    return float(flags.float().mean())


def measure(
    defence: Defence,
    batches: Iterable[tuple[Tensor, Tensor]],
    epsilon: float,
    attacks: Attacks,
    seconds: float = math.inf,
) -> Margins:
    """Takes batches of images and labels until `seconds` are over. An image that is lost is not attacked again."""
    end = time.monotonic() + seconds
    judge = Victim(defence)
    victims = [Victim(branch, DRAWS if defence.purifier.random else 1) for branch in defence.branches()]
    clean, attacked = [], []
    torch.manual_seed(0)
    for images, labels in batches:
        clean.append(-Goal(labels).margin(judge.logits(images)))
        lowest = clean[-1].clone()
        for kind, steps in attacks:
            for victim in victims:
                rows = lowest > 0
                if rows.any():
                    goal = kind(labels[rows])
                    candidates = goal.snap(pgd(victim, images[rows], goal, epsilon, steps))
                    lowest[rows] = lowest[rows].minimum(-goal.margin(judge.logits(candidates)))
        attacked.append(lowest)
        if time.monotonic() > end:
            break
    return Margins(torch.cat(clean), torch.cat(attacked))
