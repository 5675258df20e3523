"""The paper's four attacks at its settings, and PGD. Every result is within its budget, and rounded to 8 bits."""

import copy
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from pixrinse.models.attacks.deepfool import deepfool
from pixrinse.models.attacks.pgd import fgsm, ifgsm, pgd
from pixrinse.models.attacks.upset import upset
from pixrinse.models.attacks.victim import Goal, Model, Victim
from pixrinse.models.evaluation.budget import within_budget
from pixrinse.models.networks.classifier import Classifier
from pixrinse.models.reproduce.batches import attacked_in_batches
from pixrinse.models.reproduce.data import CLASSES, Split, other_classes
from pixrinse.models.tensors import gradient_dtype

PAPER = ("FGSM", "I-FGSM", "DeepFool", "UPSET")
SIGN_EPSILON = 0.2
UPSET_EPSILON = 0.1
GPU_BATCH = 1000


def for_gradients(classifier: Classifier, dtype: torch.dtype | None = None) -> Classifier:
    device = classifier.mean.device
    return copy.deepcopy(classifier).accelerate(device, dtype or gradient_dtype(device))


def run_pgd(victim: Victim, data: Split, levels: int, steps: int) -> Tensor:
    return _run(partial(pgd, victim, epsilon=levels / 255, steps=steps), data, levels / 255)


def upset_patterns(classifier: Classifier, images: Tensor) -> Tensor:
    """One for each target class, fitted to `images`."""
    fit = partial(upset, Victim(for_gradients(classifier)), images, epsilon=UPSET_EPSILON, steps=20, step_size=0.1)
    return torch.stack([fit(target, batch=64) for target in range(CLASSES)])


def run_paper_attack(name: str, classifier: Classifier, patterns: Tensor, data: Split) -> Tensor:
    if name == "UPSET":
        return within_budget(data.images, data.images + patterns[other_classes(data.labels)], "linf", UPSET_EPSILON)
    if name == "DeepFool":  # It stops near the boundary, which bfloat16 would move.
        victim = Victim(_few_shapes(for_gradients(classifier, torch.float32)))
        return _run(partial(deepfool, victim, steps=50, overshoot=0.4), data, None)
    attack = fgsm if name == "FGSM" else partial(ifgsm, steps=10)
    return _run(partial(attack, Victim(for_gradients(classifier)), epsilon=SIGN_EPSILON), data, SIGN_EPSILON)


def _run(attack: Callable[[Tensor, Goal], Tensor], data: Split, epsilon: float | None) -> Tensor:
    attacked = attacked_in_batches(attack, data.images, Goal(data.labels), GPU_BATCH if data.images.is_cuda else None)
    return within_budget(data.images, attacked, "linf", epsilon)


def _few_shapes(model: Model) -> Model:
    """DeepFool's batch shrinks at every step, and a GPU plans its convolutions anew for each size that it meets."""

    def padded(images: Tensor) -> Tensor:
        count = len(images)
        size = next((size for size in (64, 256) if count <= size), GPU_BATCH) if images.is_cuda else count
        return model(F.pad(images, (0, 0, 0, 0, 0, 0, 0, size - count)))[:count]

    return padded
