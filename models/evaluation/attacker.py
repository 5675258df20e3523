"""Runs an attack under its threat model."""

import copy
import importlib
import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from pixrinse.models.attacks.victim import Goal, Model, Victim
from pixrinse.models.defence import Defence, Mixture
from pixrinse.models.engines.cuda.fusion import fuse_purifier
from pixrinse.models.errors import CallerError
from pixrinse.models.evaluation.budget import within_budget
from pixrinse.models.evaluation.spec import AttackSpec
from pixrinse.models.loading.classifiers import load_classifier, load_surrogate
from pixrinse.models.networks.classifier import Classifier
from pixrinse.models.profile import Profile
from pixrinse.models.purifiers import load_purifier
from pixrinse.models.purifiers.base import Purifier
from pixrinse.models.system.memory import release_free_memory, trim_heap
from pixrinse.models.tensors import best_device, gradient_dtype

# On a CPU, more images at once are hardly quicker, and each holds its activations until the backward pass.
SLICE_PIXELS, SLICE_CORES = 2 * 224**2, 4  # So many pixels for so many cores.
MOST_ON_GPU = 4  # Classifiers.

ClassifierKey = tuple[str | None, str, torch.dtype]  # The surrogate, the purifier that adapts it, and its type.


class Attacker:
    def __init__(self, profile: Profile, threads: int | None = None) -> None:
        self.profile = profile
        self.device = best_device(threads)
        self.purifier = lru_cache(maxsize=None)(self._load_purifier)
        self._quick_purifier = lru_cache(maxsize=4)(self._accelerate)
        self._classifiers: dict[ClassifierKey, Classifier] = {}
        self._last_size = 0

    def slices(self, count: int, purifier: str) -> list[slice]:
        """Which of `count` images to attack together, given the size at which the purifier passes them on."""
        if self.device.type != "cpu":
            return [slice(count)]
        pixels = SLICE_PIXELS * math.ceil(torch.get_num_threads() / SLICE_CORES)
        size = max(1, pixels // self.purifier(purifier).size ** 2)
        return [slice(start, start + size) for start in range(0, count, size)]

    def victim(self, spec: AttackSpec, purifier: str, tick: Callable[[], None]) -> Victim:
        """The whole model that the threat shows the attacker. `purifier` counts only under the adaptive threat.

        `tick` is called before every pass through the model, and may raise to end the attack.
        """
        defence = self._defence(spec, purifier)
        return self._as_victim(defence, defence, spec, tick)

    def branches(self, spec: AttackSpec, purifier: str, tick: Callable[[], None]) -> list[Victim]:
        """What to attack in turn. See `Defence.branches`."""
        defence = self._defence(spec, purifier)
        return [self._as_victim(branch, defence, spec, tick) for branch in defence.branches()]

    def drop_classifiers(self) -> None:
        """Frees their memory. The next attack loads what it needs."""
        self._classifiers = {}
        release_free_memory()

    def _defence(self, spec: AttackSpec, purifier: str) -> Defence:
        manifest = self.profile.manifest
        purifier = purifier if spec.threat == "adaptive" else "none"
        dtype = torch.float32 if spec.attack.minimal else gradient_dtype(self.device)
        adapter = self.profile.adapter(manifest.default_purifier if spec.adapted else purifier)
        dial = manifest.purifiers[purifier].dial
        keys: list[ClassifierKey] = [(spec.surrogate, adapter, dtype)]
        if dial:
            keys.append((None, "none", dtype))
        classifier, *standard = self._hold(keys)
        quick = self._quick_purifier(purifier, dtype)
        return Mixture(quick, classifier, standard[0], dial) if dial else Defence(quick, classifier)

    def _hold(self, keys: list[ClassifierKey]) -> list[Classifier]:
        """Loads those classifiers. On a CPU it first drops the others, as loading takes far less than an attack."""
        if self.device.type == "cpu" or len(self._classifiers) >= MOST_ON_GPU:
            self._classifiers = {key: held for key, held in self._classifiers.items() if key in keys}
        for key in keys:
            if key not in self._classifiers:
                release_free_memory()
                self._classifiers[key] = self._load_classifier(*key)
                release_free_memory()
        return [self._classifiers[key] for key in keys]

    def _as_victim(self, model: Model, defence: Defence, spec: AttackSpec, tick: Callable[[], None]) -> Victim:
        size = self.profile.manifest.input.size
        has_purifier = type(defence.purifier) is not Purifier

        def ticking(images: Tensor) -> Tensor:
            tick()
            self._note_size(images)
            if has_purifier and images.shape[-1] != size:  # A purifier takes one size, whatever the attack tries.
                images = torch.nn.functional.interpolate(images, size, mode="bilinear", antialias=True)
            return model(images)

        return Victim(ticking, (spec.draws or 1) if defence.purifier.random else 1)

    def _note_size(self, images: Tensor) -> None:
        """The blocks that one size of image has freed do not fit the next. Over an `aware` attack they reach 400 MB."""
        if images.is_cpu and images.shape[-1] != self._last_size:
            trim_heap()
        self._last_size = images.shape[-1]

    def _load_purifier(self, name: str) -> Purifier:
        return load_purifier(self.profile, name).to(self.device)

    def _accelerate(self, name: str, dtype: torch.dtype) -> Purifier:
        purifier = self.purifier(name)
        if purifier.tunable:
            purifier = copy.deepcopy(purifier)
            fuse_purifier(purifier, dtype, differentiable=True)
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


def attack_branches(spec: AttackSpec, branches: list[Victim], whole: Victim, images: Tensor, goal: Goal) -> Tensor:
    """For each image, the attack on a branch that does most against the whole model, as the attacker can judge it.

    An image that already wins under every one of the attacker's draws is not attacked again.
    """
    if len(branches) == 1:
        return run_attack(spec, branches[0], images, goal)
    best = images.clone()
    best_merit = torch.full((len(images),), -torch.inf, device=images.device)
    rows = torch.arange(len(images), device=images.device)
    for branch in branches:
        attacked = run_attack(spec, branch, images[rows], goal[rows]).detach()
        attacked = within_budget(images[rows], attacked, spec.norm, spec.epsilon)
        with torch.no_grad():
            margins = torch.stack([goal[rows].margin(whole.model(attacked)) for _ in range(whole.draws)])
        wins = (margins > 0).sum(0)
        merit = wins + margins.mean(0).sigmoid()  # The margin only breaks ties.
        better = merit > best_merit[rows]
        best[rows[better]] = attacked[better]
        best_merit[rows[better]] = merit[better]
        rows = rows[wins < whole.draws]
        if not len(rows):
            break
    return best
