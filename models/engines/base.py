"""What every engine does, whatever runs the networks."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pixrinse.models.errors import ServiceError
from pixrinse.models.images import Pixels
from pixrinse.models.noise import Floats, draw_noise


@dataclass(frozen=True)
class Sample:
    pixels: Pixels
    seed: int
    strength: float = 1  # Multiplies the noise.


@dataclass(frozen=True)
class Traits:
    """What an engine must know of a purifier, beyond its graph."""

    noise_shape: tuple[int, ...]
    mirror: bool


class Engine(ABC):
    name: str
    streams: int  # How many threads should call it at once.
    batch_size: int

    @abstractmethod
    def traits(self, purifier: str) -> Traits: ...

    def classify(self, purifier: str, samples: Sequence[Sample]) -> Floats:
        """Logits, of shape (N, classes)."""
        return self._array(self._finite(self._classify(purifier, self._purified(purifier, samples))))

    def purify(self, purifier: str, samples: Sequence[Sample]) -> Pixels:
        """What the classifier would see, the right way round."""
        images = self._array(self._purified(purifier, samples)).transpose(0, 2, 3, 1)
        pixels: Pixels = (images.clip(0, 1) * 255).round().astype(np.uint8)
        return np.ascontiguousarray(pixels[:, :, ::-1] if self.traits(purifier).mirror else pixels)

    def _purified(self, purifier: str, samples: Sequence[Sample]) -> Any:
        shape = self.traits(purifier).noise_shape
        noise = np.stack([draw_noise(sample.seed, shape) * np.float32(sample.strength) for sample in samples])
        return self._finite(self._purify(purifier, np.stack([sample.pixels for sample in samples]), noise))

    @staticmethod
    def _finite(values: Any) -> Any:
        """Checked between the stages too: an int8 classifier would turn NaN into a number, and label it."""
        if not np.isfinite(float(values.sum())):
            raise ServiceError("inference_failed", "The defence produced NaN or infinity, so there is no answer.")
        return values

    # Between these three, images stay in the engine's own kind of array, on its own device.

    @abstractmethod
    def _purify(self, purifier: str, pixels: Pixels, noise: Floats) -> Any: ...

    @abstractmethod
    def _classify(self, purifier: str, images: Any) -> Any: ...

    @abstractmethod
    def _array(self, values: Any) -> Floats: ...
