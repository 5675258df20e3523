"""A purifier in front of a classifier, as one differentiable module."""

import torch
from torch import Tensor, nn

from pixrinse.models.classifier import Classifier
from pixrinse.models.errors import SetupError
from pixrinse.models.profile import Profile
from pixrinse.models.purifiers import load_purifier
from pixrinse.models.purifiers.base import Purifier
from pixrinse.models.weightfiles import load_weights


class Defence(nn.Module):
    """(N, 3, S, S) in [0, 1] to logits. Without `noise`, each call makes a fresh draw, as an attacker must."""

    def __init__(self, purifier: Purifier, classifier: Classifier) -> None:
        super().__init__()
        self.purifier = purifier
        self.classifier = classifier

    def forward(self, images: Tensor, noise: Tensor | None = None) -> Tensor:
        if noise is None:
            noise = torch.randn(len(images), *self.purifier.noise_shape, device=images.device)
        logits: Tensor = self.classifier(self.purifier(images, noise))
        return logits


def load_classifier(profile: Profile, purifier: str = "none") -> Classifier:
    """The classifier that stands behind a purifier: the stock one, unless the profile adapts it."""
    classifier = Classifier(profile.manifest.classifier)
    if classifier.classes != len(profile.labels):
        raise SetupError(
            "bad_profile",
            f"{profile.manifest.classifier} has {classifier.classes} classes, "
            f"but {profile.manifest.labels} names {len(profile.labels)}.",
        )
    if path := profile.files(purifier).get("classifier_weights"):
        tensors, notes = load_weights(path)
        if notes.get("classifier") != profile.manifest.classifier:
            raise SetupError(
                "bad_profile", f"{path} adapts {notes.get('classifier')}, not {profile.manifest.classifier}."
            )
        classifier.network.load_state_dict(classifier.network.state_dict() | tensors)
    return classifier


def load_defence(profile: Profile, purifier: str | None = None) -> Defence:
    name = purifier or profile.manifest.default_purifier
    return Defence(load_purifier(profile, name), load_classifier(profile, name))
