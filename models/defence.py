"""A purifier in front of a classifier, as one differentiable module."""

from torch import Tensor, nn

from pixrinse.models.loading.classifiers import load_classifier
from pixrinse.models.networks.classifier import Classifier
from pixrinse.models.profile import Profile
from pixrinse.models.purifiers import load_purifier
from pixrinse.models.purifiers.base import Purifier


class Defence(nn.Module):
    """(N, 3, S, S) in [0, 1] to logits. Without `noise`, each call makes a fresh draw, as an attacker must."""

    def __init__(self, purifier: Purifier, classifier: Classifier) -> None:
        super().__init__()
        self.purifier = purifier
        self.classifier = classifier

    def forward(self, images: Tensor, noise: Tensor | None = None) -> Tensor:
        noise = self.purifier.fresh_noise(images) if noise is None else noise
        logits: Tensor = self.classifier(self.purifier(images, noise))
        return logits


def load_defence(profile: Profile, purifier: str | None = None) -> Defence:
    name = purifier or profile.manifest.default_purifier
    return Defence(load_purifier(profile, name), load_classifier(profile, name))
