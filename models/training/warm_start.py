"""Training that goes on from a profile's purifier, and from the classifier behind it."""

import logging
from collections.abc import Collection, Mapping

from torch import Tensor

from pixrinse.models.errors import CallerError
from pixrinse.models.loading.classifiers import load_classifier
from pixrinse.models.loading.weightfiles import load_weights
from pixrinse.models.networks.classifier import Classifier
from pixrinse.models.profile import Profile
from pixrinse.models.purifiers import load_purifier
from pixrinse.models.purifiers.base import Purifier

log = logging.getLogger(__name__)


class WarmStart:
    def __init__(self, base: Profile, name: str) -> None:
        if name not in base.manifest.purifiers or not base.files(name):
            raise _refusal(f"The profile has no trained {name}")
        self.base, self.name = base, name

    def classifier(self) -> Classifier:
        return load_classifier(self.base, self.name)

    def load(self, purifier: Purifier, adapted: Collection[str], needs_network: bool) -> None:
        """`adapted` names the classifier's weights that the run will save. A change to any other would be lost."""
        path = self.base.files(self.name).get("classifier_weights")
        if adapted and path and load_weights(path)[0].keys() - adapted:
            raise _refusal(f"The classifier behind {self.name} was trained in more layers than this adapts")
        weights = load_purifier(self.base, self.name).state_dict()
        if _shapes(weights) == _shapes(purifier.state_dict()):
            purifier.load_state_dict(weights)
        elif needs_network:
            raise _refusal(f"The profile's {self.name} has a network of another shape")
        else:
            log.warning("The profile's %s has another --width, so only the classifier behind it is kept.", self.name)


def _shapes(weights: Mapping[str, Tensor]) -> dict[str, tuple[int, ...]]:
    return {name: tuple(weight.shape) for name, weight in weights.items()}


def _refusal(reason: str) -> CallerError:
    return CallerError("no_start", f"{reason}. Leave out --warm-start.")
