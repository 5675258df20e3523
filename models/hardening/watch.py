"""Guards training against catastrophic overfitting, in which a network learns to defeat only its training attack."""

import copy
import sys
from collections.abc import Callable

import torch
from torch import Tensor, nn
from tqdm import tqdm

from pixrinse.models.hardening.margins import Margins

CHECKS = 10  # In a run.
NOISE = 0.04  # A fall in robust accuracy that chance explains. Within it, later weights are preferred.
COLLAPSE = 0.5  # A fall to this share of the best, and by at least LEAST_COLLAPSE, is catastrophic.
LEAST_COLLAPSE = 0.1

Check = Callable[[int], Margins]  # On that many held-out images; or for 0, on as many as time allows.


class Watch(nn.Module):
    """Attacks held-out images from time to time, and keeps the best weights. It is a module, so checkpoints hold it."""

    steps: Tensor  # Of the training attack.
    checks: Tensor
    images: Tensor  # The first check settles how many there is time for.
    best: Tensor  # Robust accuracy.

    def __init__(self, network: nn.Module, steps: int, check: Check) -> None:
        super().__init__()
        self.network = network
        self.kept = copy.deepcopy(network).requires_grad_(False)
        self._check = check
        for name, value in {"steps": steps, "checks": 0, "images": 0, "best": 0.0}.items():
            self.register_buffer(name, torch.tensor(value))

    def check_if_due(self, done: float) -> None:
        """`done` is the share of the run that is over."""
        due = int(done * CHECKS)
        if due <= self.checks:
            return
        self.checks.fill_(due)
        robust = self._keep_if_good()
        if robust < min(COLLAPSE * float(self.best), float(self.best) - LEAST_COLLAPSE):
            self.network.load_state_dict(self.kept.state_dict())
            self.steps.mul_(2).add_(1)
            _say(f"Robustness collapsed. Going back to the best weights, with {int(self.steps)} attack steps.")

    def finish(self) -> None:
        """Leaves the best weights in the network."""
        self._keep_if_good()
        self.network.load_state_dict(self.kept.state_dict())

    def _keep_if_good(self) -> float:
        margins = self._check(int(self.images))
        images, (clean, robust) = len(margins), margins.accuracy()
        self.images.fill_(images)
        _say(f"Of {images} held-out images, {clean:.0%} are right when clean and {robust:.0%} when attacked.")
        if robust >= self.best - NOISE:
            self.kept.load_state_dict(self.network.state_dict())
            self.best.clamp_(min=robust)
        return robust


def _say(line: str) -> None:
    tqdm.write(line, sys.stderr)  # Above the progress bar.
