"""What every training command is given: its data, its folder and its time."""

import math
import random
import time
from dataclasses import dataclass, field
from pathlib import Path

import torch

from pixrinse.models.datasets.records import LabelOptions

EPSILON = 4 / 255


class Budget:
    """A clock. Without `minutes`, it never runs out."""

    def __init__(self, minutes: float | None = None, started: float | None = None) -> None:
        """`started` is by `time.monotonic`, and is now by default."""
        self.minutes = minutes
        self.seconds = math.inf if minutes is None else 60 * minutes
        self._end = (started or time.monotonic()) + self.seconds

    def left(self) -> float:
        return self._end - time.monotonic()


@dataclass(frozen=True)
class TrainingSession:
    data: Path
    out: Path
    labels: LabelOptions = field(default_factory=LabelOptions)
    budget: Budget = field(default_factory=Budget)
    epsilon: float | None = EPSILON  # Of the closing table's attack. With None, there is no table.


@dataclass(frozen=True)
class Run:
    """How much a purifier is trained. A round draws `round_size` crops, and uses each `passes` times."""

    rounds: int = 16
    round_size: int = 512
    passes: int = 8
    batch: int = 8
    surrogate: str = "resnet18.a1_in1k"
    adapt: bool = True
    vary: bool = True  # Whether crops are flipped and zoomed.
    seed: int = 0
    warm_start: bool = False  # From the base profile's purifier of the same name, and the classifier behind it.

    @property
    def round_steps(self) -> int:
        return self.passes * math.ceil(self.round_size / self.batch)

    @property
    def steps(self) -> int:
        return self.rounds * self.round_steps


def seed_part(seed: int, number: int) -> None:
    """Seeds torch for one round or step of a run. Each seeds itself, so a resumed run equals an unbroken one."""
    torch.manual_seed(random.Random(f"{seed}/{number}").getrandbits(63))
