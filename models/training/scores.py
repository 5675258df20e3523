"""The table that ends a training command: accuracy before and after it, on clean and on attacked images."""

import math
import time
from collections.abc import Iterable
from dataclasses import dataclass, field

import torch
from torch import Tensor

from pixrinse.models.attacks.pgd import pgd
from pixrinse.models.attacks.victim import Goal, Model, Victim
from pixrinse.models.tensors import to_images

STEPS = 10
BATCH = 8
MAX_IMAGES = 100
TIME_SHARE = 0.15  # The most of a budget that goes on attacking those images.


@dataclass(frozen=True)
class Attacked:
    """Images, and the same after PGD on an undefended classifier: the `classifier` threat of evaluations."""

    clean: Tensor
    attacked: Tensor
    labels: Tensor

    @classmethod
    def attacking(
        cls,
        classifier: Model,
        batches: Iterable[tuple[Tensor, Tensor | None]],
        epsilon: float,
        seconds: float = math.inf,
    ) -> Attacked:
        """Takes batches of pixels and labels until `seconds` are over. With no labels, it takes the classifier's."""
        end, victim, rows = time.monotonic() + seconds, Victim(classifier), []
        torch.manual_seed(0)
        for pixels, labels in batches:
            clean = to_images(pixels)
            goal = Goal(victim.logits(clean).argmax(1) if labels is None else labels)
            rows.append((clean, goal.snap(pgd(victim, clean, goal, epsilon, STEPS)), goal.labels))
            if time.monotonic() > end:
                break
        return cls(*(torch.cat(column) for column in zip(*rows, strict=True)))

    @torch.no_grad()
    def accuracy(self, model: Model) -> tuple[float, float]:
        """On the clean images, and on the attacked ones."""
        torch.manual_seed(0)

        def on(images: Tensor) -> float:
            predicted = torch.cat([model(batch).argmax(1) for batch in images.split(BATCH)])
            return float((predicted == self.labels).float().mean())

        return on(self.clean), on(self.attacked)


@dataclass
class AccuracyTable:
    images: int
    epsilon: float
    held_out: bool = True  # With very few images, all are trained on.
    labelled: bool = True  # Otherwise, accuracy is agreement with the undefended classifier on the clean image.
    rows: dict[str, tuple[float, float]] = field(default_factory=dict)  # Clean and attacked accuracy, by title.

    def table(self) -> list[list[str]]:
        rows = [[title, f"{clean:.1%}", f"{attacked:.1%}"] for title, (clean, attacked) in self.rows.items()]
        return [["Accuracy", "Clean", "Attacked"], *rows]

    def method(self) -> str:
        images = "held-out images" if self.held_out else "training images, as there are too few to hold any out"
        lines = [f"On {self.images} {images}."]
        if not self.labelled:
            lines.append("They have no labels, so the undefended classifier's answer on a clean image counts as right.")
        return "\n".join(lines + self.attack_method())

    def attack_method(self) -> list[str]:
        return [
            f"The attack is {STEPS} steps of PGD at {255 * self.epsilon:g}/255 on the undefended classifier.",
            "`pixrinse evaluate` also measures an attacker who knows the defence.",
        ]
