"""The row that is no purifier: the product's small classifier, trained as `pixrinse harden` trains it."""

from pathlib import Path

from pixrinse.models.defence import Defence
from pixrinse.models.hardening.adversarial import SMALL_RATE, STEPS, AdversarialTraining, Recipe
from pixrinse.models.networks.classifier import Classifier
from pixrinse.models.networks.small import SmallCnn
from pixrinse.models.purifiers.base import Purifier
from pixrinse.models.reproduce.data import CLASSES, Split
from pixrinse.models.reproduce.guard.attacks import EPSILON
from pixrinse.models.reproduce.guard.digits import SIDE

BATCH = 32
WATCHED_SHARE = 1 / 120


def small_classifier() -> Classifier:
    return Classifier(SmallCnn(SIDE, CLASSES), mean=(0,), std=(1,))


def train_hardened(classifier: Classifier, path: Path, train: Split, epochs: int, seed: int) -> None:
    count = max(1, round(WATCHED_SHARE * len(train)))
    watched, rest = (part.examples(mirror=False) for part in (train[:count], train[count:]))
    recipe = Recipe(EPSILON, STEPS, BATCH, SMALL_RATE, seed, epochs)
    AdversarialTraining(Defence(Purifier(SIDE), classifier), rest, watched, recipe).run(path, {})
