"""What every engine does, whatever runs the networks."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from pixrinse.models.dial import mix
from pixrinse.models.engines.noise import Floats, draw_noise
from pixrinse.models.errors import ServiceError
from pixrinse.models.images import Pixels
from pixrinse.models.looks import combine, first_look_of, is_unsure
from pixrinse.models.profile import Profile


class DeviceError(ServiceError):
    """The GPU is lost to this process. No later call can succeed, so a worker should exit."""


@dataclass(frozen=True)
class Sample:
    pixels: Pixels
    seed: int
    strength: float | None = None  # Replaces the purifier's own.
    draws: int = 1  # How many votes to cast.


@dataclass(frozen=True)
class Traits:
    """What an engine must know of a purifier, beyond its graph."""

    noise_shape: tuple[int, ...]
    mirror: bool
    strength: float = 1
    margin: float = 0  # With a first look, the lead in logits at which that look answers alone.

    def strengths(self, samples: Sequence[Sample]) -> Floats:
        return np.array([self.strength if s.strength is None else s.strength for s in samples], np.float32)


class Engine(ABC):
    name: str
    streams: int  # How many threads should call it at once.
    batch_size: int
    _dials: Mapping[str, float] = {}

    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self._dials = {name: spec.dial for name, spec in profile.manifest.purifiers.items()}

    @abstractmethod
    def traits(self, purifier: str) -> Traits:
        """Loads the purifier, if this is its first use."""

    def describe(self, purifier: str) -> str:
        """The runtime and the precision that this purifier's classifier runs in."""
        return self.name

    def classify(self, purifier: str, samples: Sequence[Sample]) -> Floats:
        """Logits, of shape (N, classes)."""
        logits = self._two_looks(purifier, samples)
        dial = self._dials.get(purifier, 0)
        unsure = _unsure_rows(logits, dial) if dial else []
        if unsure:
            standard = self.look("none", [samples[row] for row in unsure])
            logits[unsure] = mix(np, logits[unsure], standard, dial)
        return logits

    def _two_looks(self, purifier: str, samples: Sequence[Sample]) -> Floats:
        margin = self.traits(purifier).margin
        if not margin:
            return self.look(purifier, samples)
        logits = self.look(first_look_of(purifier), samples)
        unsure = _unsure_rows(logits, margin)
        if unsure:
            full = self.look(purifier, [samples[row] for row in unsure])
            logits[unsure] = combine(logits[unsure], full)
        return logits

    def look(self, name: str, samples: Sequence[Sample]) -> Floats:
        """The logits from one look alone: a purifier's full look, or the one that `looks.first_look_of` names."""
        return self._finite(self._classify(name, self._purified(name, samples)))

    def purify(self, purifier: str, samples: Sequence[Sample]) -> Pixels:
        """What the classifier would see at the full look, the right way round."""
        images = self._purified(purifier, samples).transpose(0, 2, 3, 1)
        pixels: Pixels = (images.clip(0, 1) * 255).round().astype(np.uint8)
        return np.ascontiguousarray(pixels[:, :, ::-1] if self.traits(purifier).mirror else pixels)

    def vote(self, purifier: str, samples: Sequence[Sample]) -> list[NDArray[np.int64]]:
        """For each sample, the class that is predicted under each of its `draws` independent draws of noise."""
        votes = []
        for sample in samples:
            draws = [replace(sample, seed=sample.seed + draw) for draw in range(sample.draws)]
            batches = (draws[start : start + self.batch_size] for start in range(0, len(draws), self.batch_size))
            votes.append(np.concatenate([self.classify(purifier, batch).argmax(1) for batch in batches]))
        return votes

    def _purified(self, purifier: str, samples: Sequence[Sample]) -> Floats:
        traits = self.traits(purifier)
        noise = np.stack([draw_noise(sample.seed, traits.noise_shape) for sample in samples])
        pixels = np.stack([sample.pixels for sample in samples])
        return self._finite(self._purify(purifier, pixels, noise, traits.strengths(samples)))

    @staticmethod
    def _finite(values: Floats) -> Floats:
        """Checked between the stages too: an int8 classifier would turn NaN into a number, and label it."""
        if not np.isfinite(float(values.sum())):
            raise ServiceError("inference_failed", "The defence produced NaN or infinity, so there is no answer.")
        return values

    # The two stages. An engine that joins them replaces `look` and `_purified` instead.

    def _purify(self, purifier: str, pixels: Pixels, noise: Floats, strength: Floats) -> Floats:
        raise NotImplementedError

    def _classify(self, purifier: str, images: Floats) -> Floats:
        raise NotImplementedError


def _unsure_rows(logits: Floats, margin: float) -> list[int]:
    rows: list[int] = np.flatnonzero(is_unsure(np, logits, margin)).tolist()
    return rows
