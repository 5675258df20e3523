"""Fits a purifier, and the classifier behind it, to the stock classifier's view of clean images. It needs no labels.

Training goes in rounds. A round takes fresh crops, computes what is costly about them once (the attacks, and the
classifier's view of the clean images), and makes several passes over them, each with fresh noise and epsilons.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pixrinse.models.attacks.victim import Model, lengths
from pixrinse.models.errors import CallerError
from pixrinse.models.loading.classifiers import load_classifier, load_surrogate
from pixrinse.models.loading.weightfiles import save_weights
from pixrinse.models.networks.patchgan import PatchGAN
from pixrinse.models.profile import Profile, PurifierSpec
from pixrinse.models.purifiers import KINDS
from pixrinse.models.tensors import best_device, gradient_dtype, to_images
from pixrinse.models.training.loop import TrainingTask
from pixrinse.models.training.pairs import Target, at_random_epsilons
from pixrinse.models.training.recipes import Recipe
from pixrinse.models.training.session import Run, seed_part
from pixrinse.models.training.student import Student
from pixrinse.models.training.warm_start import WarmStart

WARM_UP_STEPS = 100
FIRST_LOOK_SHARE = 0.6  # Of the batches. A first look is small, so it takes under two fifths of the time.


@dataclass(frozen=True)
class Pairs:
    """The crops of a round that train one look, with what is computed once for them."""

    look: Any
    clean: Tensor
    targets: Tensor  # What a perfect purifier would give.
    directions: Tensor  # In which attacks push the crops.
    references: list[Tensor]  # The stock classifier's logits and features. A pixel-only round has none.


class Trainer:
    def __init__(self, base: Profile, recipe: Recipe, run: Run, keep: float = 1) -> None:
        """`keep` is the share of the change to the classifier that is saved."""
        self.base, self.recipe, self.run, self.keep = base, recipe, run, keep
        self.notes = asdict(recipe)
        self.device = best_device()
        dtype = gradient_dtype(self.device)
        self.autocast = partial(torch.autocast, self.device.type, torch.bfloat16, enabled=dtype == torch.bfloat16)
        self.epsilons = torch.tensor(recipe.epsilons, device=self.device) / 255
        self.adapted: dict[str, Tensor] = {}
        adaptation = []
        size = base.manifest.input.size
        name, settings = next(iter(recipe.settings(size).items()))
        warm = WarmStart(base, name) if run.warm_start else None
        self.pixel_only_rounds = int(recipe.pixel_only_share * run.rounds)
        if recipe.pixel_only_share < 1:
            self.classifier = self.stock = load_classifier(base).to(self.device)
            if run.adapt:
                start = warm.classifier().to(self.device) if warm else self.stock
                student = Student(start, recipe.adapted_weights, dtype)
                self.classifier, self.adapted = student.classifier, student.weights
                adaptation = student.parameter_groups(recipe.adaptation_rate)
            self.stock.accelerate(self.device, dtype)
            if warm:  # Those rounds would undo what the classifier's loss has taught.
                self.pixel_only_rounds = 0
        if any(attack.target == "surrogate" for attack in recipe.attacks):
            self.surrogate = load_surrogate(base, run.surrogate).accelerate(self.device, dtype)
        torch.manual_seed(run.seed)
        self.purifier: Any = KINDS[recipe.kind](size, **settings)
        if warm:
            warm.load(self.purifier, self.adapted, recipe.needs_network)
        self.discriminator = PatchGAN() if recipe.adversarial_weight else nn.Identity()
        self.networks: Any = nn.ModuleDict({"purifier": self.purifier, "discriminator": self.discriminator})
        self.networks.to(self.device).to(memory_format=torch.channels_last)
        own = {"params": list(self.networks.parameters()), "peak": recipe.rate}
        self.networks["adapted"] = nn.ParameterList(self.adapted.values())
        self.trained = [*self.purifier.parameters(), *self.adapted.values()]
        if not self.trained:
            raise CallerError("nothing_to_train", "With no generator and no adaptation, there is nothing to train.")
        self.optimizer = torch.optim.AdamW([own, *adaptation], betas=(0.9, 0.99))

    def task(self, pixels: Callable[[int], Tensor]) -> TrainingTask:
        """`pixels` gives the crops of the round with that number."""

        def run_round(number: int, time_share: float) -> Iterator[Tensor]:
            return self.round(number, pixels(number), time_share)

        run = self.run
        return TrainingTask(
            self.networks, self.optimizer, [self.trained], run_round, run.rounds, run.round_steps, WARM_UP_STEPS
        )

    def save(self, out: Path, notes: dict[str, Any]) -> dict[str, PurifierSpec]:
        """Writes the purifier's weights and the classifier's adapted ones, and gives the entries that use them."""
        kind = self.recipe.kind
        start = load_classifier(self.base, kind if self.run.warm_start else "none").network.state_dict()
        adapted = {name: start[name].lerp(weight.cpu(), self.keep) for name, weight in self.adapted.items()}
        parts = {"weights": (kind, self.purifier.state_dict()), "classifier_weights": (f"{kind}-classifier", adapted)}
        files = {}
        for role, (stem, tensors) in parts.items():
            if tensors:
                files[role] = f"{stem}.safetensors"
                save_weights(out / files[role], {name: _compact(tensor) for name, tensor in tensors.items()}, notes)
        entries = self.recipe.settings(self.base.manifest.input.size)
        return {name: PurifierSpec(kind=kind, settings=settings, **files) for name, settings in entries.items()}

    def round(self, number: int, pixels: Tensor, time_share: float = 0) -> Iterator[Tensor]:
        """For each step, fills in the gradients and yields the loss."""
        pixel_only = number < self.pixel_only_rounds and time_share < self.recipe.pixel_only_share
        seed_part(self.run.seed, number)
        clean = to_images(pixels.to(self.device))
        looks = self.purifier.looks()
        batch_count = math.ceil(len(clean) / self.run.batch)
        first_look_batches = round(FIRST_LOOK_SHARE * batch_count) if len(looks) > 1 else 0
        split = first_look_batches * self.run.batch
        groups = []
        for look, crops, start in [(looks[0], clean[:split], 0), (looks[-1], clean[split:], first_look_batches)]:
            if len(crops):
                groups.append(self._pairs(look, crops, pixel_only, number * batch_count + start))
        for pairs, rows in self._batches(groups):
            self_attack = self.recipe.self_attack and bool(pairs.references)
            direction = pairs.directions[rows].sign() if self_attack else pairs.directions[rows]
            attacked = at_random_epsilons(pairs.clean[rows], direction, self.epsilons).requires_grad_(self_attack)
            loss = self._gradients(pairs, rows, attacked)
            if attacked.grad is not None:  # Summed over the passes, it averages the noise out at no cost.
                pairs.directions[rows] += attacked.grad / lengths(attacked.grad)
            yield loss

    def _batches(self, groups: list[Pairs]) -> Iterator[tuple[Pairs, Tensor]]:
        """Each pass shuffles the crops of each look into batches, and then the batches of all looks together."""
        for _ in range(self.run.passes):
            batches = []
            for pairs in groups:
                order = torch.randperm(len(pairs.clean)).to(self.device)
                batches += [(pairs, rows) for rows in order.split(self.run.batch)]
            for index in torch.randperm(len(batches)).tolist():
                yield batches[index]

    def _pairs(self, look: Any, clean: Tensor, pixel_only: bool, first_batch: int) -> Pairs:
        targets = look.target(clean)
        if pixel_only:
            return Pairs(look, clean, targets, torch.zeros_like(clean), [])
        directions, *references = self._consult_classifier(first_batch, clean, targets)
        return Pairs(look, clean, targets, directions, references)

    def _consult_classifier(self, first_batch: int, clean: Tensor, targets: Tensor) -> list[Tensor]:
        """Attack directions; the logits to imitate; and the features of the targets."""
        models: dict[Target, Model] = {
            "stock": self.stock,
            "surrogate": lambda images: self.surrogate(images),
            "adapted": self.autocast()(lambda images: self.classifier(images)),
        }
        rows = []
        batches = list(zip(clean.split(self.run.batch), targets.split(self.run.batch), strict=True))
        for index, (images, target) in enumerate(batches, first_batch):
            logits, features = self.stock.features(target)
            if not torch.equal(target, images):  # Two views are a better teacher than one.
                logits = (logits + self.stock(images)) / 2 if self.run.vary else self.stock(images)
            elif self.run.vary:
                logits = (logits + self.stock(images.flip(-1))) / 2
            direction = torch.zeros_like(images)
            if attacks := self.recipe.attacks:
                attack = attacks[index % len(attacks)]
                # The surrogate may have other classes, so each model is pushed away from its own prediction.
                labels = (self.surrogate(images) if attack.target == "surrogate" else logits).argmax(1)
                direction = attack.direction(images, labels, models, 0.6 * max(self.recipe.epsilons) / 255)
            rows.append([direction, logits, *features])
        return [torch.cat(column) for column in zip(*rows, strict=True)]

    def _gradients(self, pairs: Pairs, rows: Tensor, attacked: Tensor) -> Tensor:
        targets = pairs.targets[rows]
        references = [reference[rows] for reference in pairs.references]
        given, *rest = self.recipe.corrupt(pairs.look, pairs.clean[rows], attacked)
        with self.autocast():
            outputs = self.recipe.restore(pairs.look, given, *rest)
        loss = self.recipe.pixel_weight * (F.l1_loss(outputs, targets) + F.mse_loss(outputs, targets))
        if self.recipe.adversarial_weight:
            with self.autocast():
                generated, real = self.discriminator(given, outputs), self.discriminator(given, targets)
            loss = loss + self.recipe.adversarial_weight * (generated - 1).square().mean()
            discriminator_loss = (generated.square().mean() + (real - 1).square().mean()) / 2
            discriminator_loss.backward(inputs=list(self.discriminator.parameters()), retain_graph=True)
        if references:
            loss = loss + self._classifier_loss(outputs.clamp(0, 1), *references)
        loss.backward(inputs=[*self.trained, attacked] if attacked.requires_grad else self.trained)
        return loss.detach()

    def _classifier_loss(self, outputs: Tensor, clean_logits: Tensor, *clean_features: Tensor) -> Tensor:
        with self.autocast():
            logits, features = self.classifier.features(outputs)
        errors = [_cosine_distance(a, b) for a, b in zip(features, clean_features, strict=True)]
        divergence = F.kl_div(logits.log_softmax(1), clean_logits.softmax(1), reduction="batchmean")
        feature_error = torch.stack(errors).mean() if errors else 0  # Some classifiers show no features.
        return self.recipe.feature_weight * feature_error + self.recipe.logit_weight * divergence


def _cosine_distance(a: Tensor, b: Tensor) -> Tensor:
    """Feature maps are channels-last, and flatten for free in that order."""
    rows_a, rows_b = (maps.permute(0, 2, 3, 1).flatten(1).float() for maps in (a, b))
    cosines: Tensor = (rows_a * rows_b).sum(1) / (rows_a.norm(dim=1) * rows_b.norm(dim=1))
    return 1 - cosines.mean()


def _compact(tensor: Tensor) -> Tensor:
    """Kernels are most of a file, and lose nothing that matters in half precision."""
    return tensor.half() if tensor.ndim > 1 else tensor
