"""Sends one attacked image many times. Changing a pixel asks the defence for a new draw of its noise."""

import torch
from torch import Tensor

from pixrinse.models.attacks import Form
from pixrinse.models.attacks.geometry import aware
from pixrinse.models.attacks.victim import Goal, Victim


def retry(victim: Victim, images: Tensor, goal: Goal, epsilon: float, steps: int, form: Form, tries: int) -> Tensor:
    """Makes an `aware` attack offline, then sends it to the service `tries` times, each with a dither of one level."""
    assert victim.service, "only the query threat has a service to call"
    attacked = aware(victim, images, goal, epsilon, steps, form)
    victim.service(attacked)
    for _ in range(tries - 1):
        dither = torch.randint_like(attacked, -1, 2) / 255
        victim.service(attacked + dither)
    return attacked
