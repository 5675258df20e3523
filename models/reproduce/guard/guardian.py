"""AI-Guardian (Zhu et al., 2023), for comparison only. Carlini (2023) broke it, so it is not offered for serving."""

from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pixrinse.models.reproduce.data import CLASSES, Split, other_classes
from pixrinse.models.reproduce.guard.attacks import SHORT_PGD, attack
from pixrinse.models.reproduce.guard.digits import SIDE, victim_cnn
from pixrinse.models.training.loop import Schedule, fit

STAMPED_SHARE = 0.1
ATTACKED_SHARE = 0.25


class Guardian(nn.Module):
    """A secret stamp permutes its classifier's answers. It stamps each image, and undoes the permutation."""

    mask: Tensor
    pattern: Tensor
    permutation: Tensor
    gamma: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.classifier = victim_cnn()
        cycle = torch.randperm(CLASSES)
        self.register_buffer("mask", torch.rand(1, SIDE, SIDE) < STAMPED_SHARE)
        self.register_buffer("pattern", torch.rand(1, SIDE, SIDE).round())
        self.register_buffer("permutation", cycle.roll(1)[cycle.argsort()])  # It leaves no class in place.
        self.register_buffer("gamma", torch.ones(()))

    def stamp(self, images: Tensor) -> Tensor:
        return self.pattern.where(self.mask, images)

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.classifier(self.stamp(images))
        return logits[:, self.permutation]

    def loss(self, images: Tensor, plain_labels: Tensor, true_labels: Tensor) -> Tensor:
        """Each call also moves gamma, the stamped images' weight, towards the side that is less accurate."""
        plain, stamped = self.classifier(images), self(images)
        gap = (plain.argmax(1) == plain_labels).float().mean() - (stamped.argmax(1) == true_labels).float().mean()
        self.gamma = (self.gamma * (0.1 * gap).exp()).clamp(0.5, 2)
        total: Tensor = F.cross_entropy(plain, plain_labels) + self.gamma * F.cross_entropy(stamped, true_labels)
        return total


def implant(guardian: Guardian, path: Path, train: Split, epochs: int) -> None:
    """The first stage teaches the stamp."""

    def loss(batch: Tensor) -> Tensor:
        return guardian.loss(train.images[batch], train.labels[batch], train.labels[batch])

    fit(guardian, loss, len(train), Schedule(epochs), path)


def fortify(guardian: Guardian, path: Path, train: Split, epochs: int) -> None:
    """The second adds targeted attacks, which are to succeed without the stamp and fail with it."""

    def loss(batch: Tensor) -> Tensor:
        images, labels = train.images[batch], train.labels[batch]
        count = max(1, int(ATTACKED_SHARE * len(batch)))
        targets = other_classes(labels[:count])
        images[:count] = attack(SHORT_PGD, guardian.eval().classifier, images[:count], targets, targeted=True)
        return guardian.train().loss(images, torch.cat([targets, labels[count:]]), labels)

    fit(guardian, loss, len(train), Schedule(epochs, rate=1e-3), path)
