"""AutoAttack (Croce and Hein, 2020), from the pyautoattack library."""

import torch
from pyautoattack import AutoAttack
from torch import Tensor

from pixrinse.models.attacks.victim import Goal, Victim


def autoattack(victim: Victim, images: Tensor, goal: Goal, epsilon: float, norm: str) -> Tensor:
    """The standard ensemble; or, for a random victim, the ensemble that averages gradients over draws."""

    def judged(candidates: Tensor) -> Tensor:
        # The library stops at its first success, which must still be one after rounding.
        return victim.model(candidates + (goal.snap(candidates) - candidates).detach())

    suite = AutoAttack(
        judged,
        eps=epsilon,
        norm=norm.capitalize(),
        version="rand" if victim.draws > 1 else "standard",
        device=images.device,
        seed=int(torch.randint(2**31, ())),
    )
    suite.apgd.eot_iter = victim.draws
    attacked: Tensor = suite.run_standard_evaluation(images, goal.labels)[0]
    return attacked
