"""A purifier in front of a classifier, as one differentiable module."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from pixrinse.models.dial import mix
from pixrinse.models.loading.classifiers import load_classifier
from pixrinse.models.looks import combine, is_unsure
from pixrinse.models.networks.classifier import Classifier
from pixrinse.models.profile import Profile
from pixrinse.models.purifiers import load_purifier
from pixrinse.models.purifiers.base import Purifier

Branch = Callable[[Tensor], Tensor]  # Images to logits, with a fresh draw of noise.

TEMPERATURE = 4  # Softens the standard classifier's probabilities, whose gradient vanishes when it is sure.


class Defence(nn.Module):
    """(N, 3, S, S) in [0, 1] to logits. Without `noise`, each call makes a fresh draw, as an attacker must."""

    def __init__(self, purifier: Purifier, classifier: Classifier) -> None:
        super().__init__()
        self.purifier = purifier
        self.classifier = classifier

    def forward(self, images: Tensor, noise: Tensor | None = None) -> Tensor:
        noise = self.purifier.fresh_noise(images) if noise is None else noise
        first_look = self.purifier.first_look()
        if first_look is None:
            return self.look(self.purifier, images, noise)
        first = self.look(first_look, images, first_look.own_noise(noise))

        def both_looks(rows: Tensor | slice) -> Tensor:
            return combine(first[rows], self.look(self.purifier, images[rows], noise[rows]))

        return _revised(first, self.purifier.margin, both_looks)

    def look(self, look: Purifier, images: Tensor, noise: Tensor | None = None) -> Tensor:
        """The logits from one of `purifier.looks()` alone."""
        noise = look.fresh_noise(images) if noise is None else noise
        logits: Tensor = self.classifier(look(images, noise))
        return logits

    def branches(self) -> list[Branch]:
        """What an adaptive attack tries in turn: with two looks, each of them alone and the choice between them."""
        *first_looks, full_look = (partial(self.look, look) for look in self.purifier.looks())
        if not first_looks:
            return [full_look]
        # The first look is the cheapest, and if it is sure of a wrong class, it is the only one.
        return [*first_looks, partial(Defence.forward, self), full_look]


class Mixture(Defence):
    """A defence with a hardened classifier, which asks the standard classifier when it is unsure. See `dial.py`."""

    def __init__(self, purifier: Purifier, classifier: Classifier, standard: Classifier, dial: float) -> None:
        super().__init__(purifier, classifier)
        self.standard = standard
        self.dial = dial

    def forward(self, images: Tensor, noise: Tensor | None = None) -> Tensor:
        hardened = super().forward(images, noise)

        def both_classifiers(rows: Tensor | slice) -> Tensor:
            return mix(torch, hardened[rows], self.standard(images[rows]), self.dial)

        return _revised(hardened, self.dial, both_classifiers)

    def branches(self) -> list[Branch]:
        """Both classifiers together, and then the hardened one alone."""
        return [self._unmasked, *super().branches()]

    def _unmasked(self, images: Tensor) -> Tensor:
        """The same logits, with a gradient that always reaches the standard classifier too."""
        hardened = super().forward(images)
        standard = self.standard(images)
        exact = _revised(hardened, self.dial, lambda rows: mix(torch, hardened[rows], standard[rows], self.dial))
        smooth = mix(torch, hardened, standard / TEMPERATURE, self.dial)
        return exact.detach() + (smooth - smooth.detach())


def _revised(logits: Tensor, margin: float, revise: Callable[[Tensor | slice], Tensor]) -> Tensor:
    """Replaces the rows whose top logit leads by less than `margin`, by what `revise` gives for those rows."""
    unsure = is_unsure(torch, logits, margin)
    if torch.compiler.is_exporting():  # A graph cannot skip images.
        return torch.where(unsure[:, None], revise(slice(None)), logits)
    if not unsure.any():
        return logits
    return logits.index_put((unsure,), revise(unsure))


def load_defence(profile: Profile, purifier: str | None = None) -> Defence:
    name = purifier or profile.manifest.default_purifier
    parts = load_purifier(profile, name), load_classifier(profile, name)
    dial = profile.manifest.purifiers[name].dial
    return Mixture(*parts, load_classifier(profile), dial) if dial else Defence(*parts)
