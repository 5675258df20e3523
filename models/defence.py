"""A purifier in front of a classifier, as one differentiable module."""

import torch
from torch import Tensor, nn

from pixrinse.models.loading.classifiers import load_classifier
from pixrinse.models.looks import combine, is_unsure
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
        first_look, margin = self.purifier.first_look(), self.purifier.margin
        if first_look is None or margin is None:
            return self.look(self.purifier, images, noise)
        first = self.look(first_look, images, first_look.own_noise(noise))
        unsure = is_unsure(torch, first, margin)
        tracing = torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
        if tracing or torch.compiler.is_exporting():  # A graph cannot skip images.
            both = combine(first, self.look(self.purifier, images, noise))
            return torch.where(unsure[:, None], both, first)
        if not unsure.any():
            return first
        full = self.look(self.purifier, images[unsure], noise[unsure])
        return first.index_put((unsure,), combine(first[unsure], full))

    def look(self, look: Purifier, images: Tensor, noise: Tensor | None = None) -> Tensor:
        """The logits from one of `purifier.looks()` alone."""
        noise = look.fresh_noise(images) if noise is None else noise
        logits: Tensor = self.classifier(look(images, noise))
        return logits


def load_defence(profile: Profile, purifier: str | None = None) -> Defence:
    name = purifier or profile.manifest.default_purifier
    return Defence(load_purifier(profile, name), load_classifier(profile, name))
