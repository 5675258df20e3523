"""Plain torch in float32, on a CPU."""

from functools import partial

import numpy as np
import torch

from pixrinse.models.engines.base import Engine, Traits
from pixrinse.models.engines.lazy import Lazy
from pixrinse.models.engines.noise import Floats
from pixrinse.models.images import Pixels
from pixrinse.models.loading.classifiers import load_classifier
from pixrinse.models.looks import purifier_of
from pixrinse.models.networks.classifier import Classifier
from pixrinse.models.profile import Profile
from pixrinse.models.purifiers import load_look
from pixrinse.models.purifiers.base import Purifier
from pixrinse.models.tensors import limit_threads, to_images


def traits_of(purifier: Purifier) -> Traits:
    return Traits(purifier.noise_shape, purifier.mirror, purifier.strength, purifier.margin)


class EagerPurifier:
    def __init__(self, profile: Profile, name: str) -> None:
        self.module = load_look(profile, name)
        self.traits = traits_of(self.module)

    def __call__(self, pixels: Pixels, noise: Floats, strength: Floats) -> Floats:
        images, *rest = map(torch.from_numpy, (pixels, noise, strength))
        return self.module.at_strength(to_images(images), *rest).numpy()


class EagerEngine(Engine):
    name, streams, batch_size = "torch fp32 cpu", 1, 8

    def __init__(self, profile: Profile, threads: int | None = None) -> None:
        limit_threads(threads)
        super().__init__(profile)
        self.purifiers = Lazy(partial(EagerPurifier, profile))
        self.classifiers = Lazy(self._load_classifier)
        for name, spec in profile.manifest.purifiers.items():
            if not spec.on_demand:  # A fault in the profile should stop the start, not a request.
                self.traits(name)

    def traits(self, purifier: str) -> Traits:
        self.classifiers[self._profile.adapter(purifier_of(purifier))]
        return self.purifiers[purifier].traits

    def _load_classifier(self, adapter: str) -> Classifier:
        return load_classifier(self._profile, adapter).accelerate(torch.device("cpu"), torch.float32)

    def _purify(self, purifier: str, pixels: Pixels, noise: Floats, strength: Floats) -> Floats:
        return self.purifiers[purifier](pixels, noise, strength)

    def _classify(self, purifier: str, images: Floats) -> Floats:
        return np.asarray(self.classifiers[self._profile.adapter(purifier_of(purifier))](torch.from_numpy(images)))
