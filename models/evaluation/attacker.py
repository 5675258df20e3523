"""Runs an attack under its threat model."""

import copy
import importlib
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from pixrinse.models.attacks.victim import Victim
from pixrinse.models.defence import Defence
from pixrinse.models.engines.cuda.fusion import fuse_purifier
from pixrinse.models.errors import CallerError
from pixrinse.models.evaluation.spec import AttackSpec
from pixrinse.models.loading.classifiers import load_classifier, load_surrogate
from pixrinse.models.networks.classifier import Classifier
from pixrinse.models.profile import Profile
from pixrinse.models.purifiers import load_purifier
from pixrinse.models.purifiers.base import Purifier
from pixrinse.models.tensors import best_device, gradient_dtype


class Attacker:
    def __init__(self, profile: Profile, threads: int | None = None) -> None:
        self.profile = profile
        self.device = best_device(threads)
        self.purifier = lru_cache(maxsize=None)(self._load_purifier)
        self._quick_purifier = lru_cache(maxsize=4)(self._accelerate)
        self._classifier = lru_cache(maxsize=4)(self._load_classifier)

    def victim(self, spec: AttackSpec, purifier: str, tick: Callable[[], None]) -> Victim:
        """`tick` is called before every pass through the model, and may raise to end the attack."""
        dtype = torch.float32 if spec.attack.minimal else gradient_dtype(self.device)
        adapter = self.profile.adapter(self.profile.manifest.default_purifier if spec.adapted else purifier)
        defence = Defence(self._quick_purifier(purifier, dtype), self._classifier(spec.surrogate, adapter, dtype))

        def model(images: Tensor) -> Tensor:
            tick()
            size = self.profile.manifest.input.size
            if purifier != "none" and images.shape[-1] != size:  # A purifier takes one size, whatever the attack tries.
                images = torch.nn.functional.interpolate(images, size, mode="bilinear", antialias=True)
            logits: Tensor = defence(images)
            return logits

        return Victim(model, (spec.draws or 1) if defence.purifier.random else 1)

    def _load_purifier(self, name: str) -> Purifier:
        return load_purifier(self.profile, name).to(self.device)

    def _accelerate(self, name: str, dtype: torch.dtype) -> Purifier:
        if (purifier := self.purifier(name)).tunable:
            fuse_purifier(purifier := copy.deepcopy(purifier), dtype, differentiable=True)
        return purifier

    def _load_classifier(self, surrogate: str | None, adapter: str, dtype: torch.dtype) -> Classifier:
        classifier = load_surrogate(self.profile, surrogate) if surrogate else load_classifier(self.profile, adapter)
        if classifier.classes != len(self.profile.labels):
            message = f"{surrogate} has {classifier.classes} classes, and the profile {len(self.profile.labels)}."
            raise CallerError("bad_surrogate", f"{message} `pixrinse train classifier --surrogate NAME` trains one.")
        return classifier.accelerate(self.device, dtype)


def run_attack(spec: AttackSpec, victim: Victim, images: Tensor, goal: Any) -> Tensor:
    """`goal` is a `Goal`; or, for a universal attack, a class."""
    module, name = spec.attack.function.split(":")
    function = getattr(importlib.import_module(f"pixrinse.models.attacks.{module}"), name)
    options = spec.model_dump(include=spec.attack.options.keys() - {"targeted", "targets"})
    result: Tensor = function(victim, images, goal, **options)
    return result
