"""Adversarial training (Madry et al., 2018): every image is attacked before the classifier learns from it."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pixrinse.models.attacks.pgd import fgsm, pgd
from pixrinse.models.attacks.victim import Goal, MarginGoal, Model, Victim
from pixrinse.models.defence import Defence
from pixrinse.models.hardening.margins import Margins, measure
from pixrinse.models.hardening.watch import CHECKS, Watch
from pixrinse.models.networks.small import SmallCnn
from pixrinse.models.purifiers.base import Purifier
from pixrinse.models.training.loop import ENDLESS, TrainingTask, adamw, mixed_precision, train
from pixrinse.models.training.session import seed_part
from pixrinse.models.training.supervised import Examples, augment, trains_in_bfloat16

RAMP = 0.3  # The share of the time over which epsilon rises. A standard network at the full one would give up.
LEAST_EPSILON = 0.1  # As a share of the full one.
ROUND_STEPS = 8
WARM_UP_STEPS = 50
WEIGHT_DECAY = 0.05
LARGEST_SINGLE_STEP = 8 / 255  # Past this epsilon, one step is too weak an attack to learn from.
STEPS = 5
SMALL_RATE, BATCH_NORM_RATE, OTHER_RATE = 3e-3, 1e-3, 1e-4  # Learning rates. Transformers need the lowest.
WATCH_SHARE = 0.06  # Of the time.
WATCH_ATTACKS = [(MarginGoal, 10)]
MAX_WATCHED = 500


@dataclass(frozen=True)
class Recipe:
    epsilon: float
    steps: int
    batch: int
    rate: float
    seed: int = 0
    epochs: int | None = None  # Without them, only its time ends a run.


def usual_steps(epsilon: float) -> int:
    return 1 if epsilon <= LARGEST_SINGLE_STEP else STEPS


def usual_rate(network: nn.Module) -> float:
    if isinstance(network, SmallCnn):
        return SMALL_RATE
    return BATCH_NORM_RATE if any(isinstance(layer, nn.BatchNorm2d) for layer in network.modules()) else OTHER_RATE


def attacked_for_training(model: Model, images: Tensor, labels: Tensor, epsilon: float, steps: int) -> Tensor:
    """PGD; or for one step, N-FGSM (de Jorge et al., 2022), whose wide start holds off catastrophic overfitting."""
    victim, goal = Victim(model), Goal(labels)
    if steps > 1:
        return pgd(victim, images, goal, epsilon, steps)
    start = images + 2 * epsilon * (2 * torch.rand_like(images) - 1)
    return fgsm(victim, start.clamp(0, 1), goal, epsilon)


class AdversarialTraining:
    """Trains the classifier of a defence in place. Attacks go through its purifier, which does not change."""

    def __init__(self, defence: Defence, examples: Examples, watched: Examples, recipe: Recipe) -> None:
        self.defence, self.examples, self.watched, self.recipe = defence, examples, watched, recipe
        self.classifier = defence.classifier
        self.batch = min(recipe.batch, examples.count)
        self.epoch_steps = examples.count // self.batch
        self.rounds = math.ceil(recipe.epochs * self.epoch_steps / ROUND_STEPS) if recipe.epochs else ENDLESS
        self.watch = Watch(self.classifier.network, recipe.steps, self._check)
        self._check_seconds = math.inf

    def run(self, path: Path, notes: dict[str, Any], seconds: float = math.inf) -> None:
        """The arguments are those of `loop.train`."""
        self._check_seconds = WATCH_SHARE * seconds / CHECKS
        before_last_check = (1 - WATCH_SHARE / CHECKS) * seconds
        train(self.task(), path, asdict(self.recipe) | notes, before_last_check)
        self.watch.finish()
        self.classifier.eval().requires_grad_(False)

    def task(self) -> TrainingTask:
        network = self.classifier.network.to(memory_format=self.classifier.layout).requires_grad_()
        parameters = list(network.parameters())
        optimizer = adamw(parameters, self.recipe.rate, WEIGHT_DECAY)
        return TrainingTask(self.watch, optimizer, [parameters], self._round, self.rounds, ROUND_STEPS, WARM_UP_STEPS)

    def _round(self, number: int, time_share: float) -> Iterator[Tensor]:
        done = max(time_share, number / self.rounds)
        self.watch.check_if_due(done)
        epsilon = self.recipe.epsilon * min(1, LEAST_EPSILON + done / RAMP)
        self.classifier.train()
        for step in range(number * ROUND_STEPS, (number + 1) * ROUND_STEPS):
            seed_part(self.recipe.seed, step)
            images, labels = self.examples.draw(self._indices(step))
            images = augment(images, self.examples.mirror)
            model = partial(self._logits, self.defence.purifier.any_look())
            attacked = attacked_for_training(model, images, labels, epsilon, int(self.watch.steps))
            loss = F.cross_entropy(model(attacked), labels)
            loss.backward()
            yield loss.detach()

    def _indices(self, step: int) -> Tensor:
        """No image comes twice until all have come."""
        epoch, place = divmod(step, self.epoch_steps)
        order = _shuffled(self.examples.count, self.recipe.seed + epoch)
        return order[place * self.batch : (place + 1) * self.batch]

    def _logits(self, look: Purifier, images: Tensor) -> Tensor:
        shown = look(images, look.fresh_noise(images))
        with mixed_precision(images.device, allowed=trains_in_bfloat16(self.classifier, look.size)):
            logits: Tensor = self.classifier(shown)
        return logits

    def _check(self, count: int) -> Margins:
        self.classifier.eval()
        seconds = math.inf if count else self._check_seconds
        batches = self.watched.in_order(self.batch, count or MAX_WATCHED)
        return measure(self.defence, batches, self.recipe.epsilon, WATCH_ATTACKS, seconds)


@lru_cache(maxsize=1)
def _shuffled(count: int, seed: int) -> Tensor:
    return torch.randperm(count, generator=torch.Generator().manual_seed(seed))
