"""Trains Pix2Pix, and writes a profile that serves it.

Training goes in rounds. A round draws fresh crops, computes what is costly about them once (the attacks, and the
classifier's view of the clean images), and makes several passes over them, each with fresh noise and epsilons.
"""

import math
import random
import shutil
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from itertools import cycle
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from tqdm import tqdm

from pixrinse.models.classifier import Classifier
from pixrinse.models.errors import CallerError
from pixrinse.models.networks.patchgan import PatchGAN
from pixrinse.models.profile import MANIFEST, Profile, PurifierSpec
from pixrinse.models.purifiers.pix2pix import Pix2Pix
from pixrinse.models.tensors import best_device, gradient_dtype
from pixrinse.models.training.checkpoints import Checkpoint
from pixrinse.models.training.pairs import ATTACKS, at_random_epsilons
from pixrinse.models.training.photos import Photos
from pixrinse.models.training.recipes import RECIPES
from pixrinse.models.weightfiles import save_weights

BATCH = 8
PASSES = 8
LEARNING_RATE = 2e-3
ADAPTATION_RATE = 5e-3
TEMPERATURE = 2
WEIGHTS = "pix2pix.safetensors"
CLASSIFIER_WEIGHTS = "pix2pix-classifier.safetensors"


@dataclass(frozen=True)
class Run:
    recipe: str
    rounds: int
    round_size: int
    surrogate: str
    mirror: bool
    adapt: bool
    seed: int


def train_pix2pix(base: Profile, data: Path, out: Path, run: Run) -> None:
    """Train in front of `base`'s classifier. Calling it again with the same arguments resumes."""
    checkpoint_path = out / "checkpoint.safetensors"
    if not checkpoint_path.exists() and any(out.glob("[!.]*")):
        raise CallerError("folder_in_use", f"{out} is not empty and holds no checkpoint. Choose another --out.")
    photos = Photos(data, base.manifest.input.size)
    trainer = Trainer(base, run)
    notes = asdict(run) | {"classifier": base.manifest.classifier, "files": len(photos.files)}
    checkpoint = Checkpoint(checkpoint_path, notes, trainer.networks, trainer.optimizer)
    done = checkpoint.resume()
    with tqdm(total=trainer.steps, initial=done * trainer.round_steps, unit="step", smoothing=0) as bar:
        for number in range(done, run.rounds):
            for loss in trainer.round(number, photos):
                bar.set_postfix(round=number + 1, loss=f"{loss:.4f}", refresh=False)
                bar.update()
            checkpoint.save(number + 1)

    save_weights(out / WEIGHTS, trainer.purifier.state_dict(), notes)
    shutil.copyfile(base.folder / base.manifest.labels, out / "labels.txt")
    purifiers = {name: spec for name, spec in base.manifest.purifiers.items() if not base.files(name)}
    if trainer.norms:
        share = trainer.recipe.served_adaptation
        blended = {name: stock.lerp(trainer.norms[name], share) for name, stock in trainer.stock_norms.items()}
        save_weights(out / CLASSIFIER_WEIGHTS, blended, notes)
    purifiers["pix2pix"] = PurifierSpec(
        kind="pix2pix",
        weights=WEIGHTS,
        classifier_weights=CLASSIFIER_WEIGHTS if trainer.norms else None,
        settings=trainer.recipe.settings(base.manifest.input.size, run.mirror, served=True),
    )
    changes = {"labels": "labels.txt", "purifiers": purifiers, "default_purifier": "pix2pix"}
    (out / MANIFEST).write_text(
        base.manifest.model_copy(update=changes).model_dump_json(indent=2, exclude_none=True) + "\n"
    )


class Trainer:
    def __init__(self, base: Profile, run: Run) -> None:
        self.run = run
        self.recipe = RECIPES[run.recipe]
        self.round_steps = PASSES * math.ceil(run.round_size / BATCH)
        self.steps = run.rounds * self.round_steps
        self.device = best_device()
        self.dtype = gradient_dtype(self.device)
        self.norms: dict[str, Tensor] = {}
        if self.recipe.attacked_pairs:
            self.student = self.classifier = Classifier(base.manifest.classifier).accelerate(self.device, self.dtype)
            if run.adapt:  # IDP's last step, in a form that needs no labels: the student imitates the stock classifier.
                self.student = Classifier(base.manifest.classifier)
                self.norms = self.student.adaptable(self.device, self.dtype)
            self.surrogate = Classifier(run.surrogate).accelerate(self.device, self.dtype)
        self.stock_norms = {name: norm.detach().clone() for name, norm in self.norms.items()}
        size = base.manifest.input.size
        torch.manual_seed(run.seed)
        self.purifier = Pix2Pix(size, **self.recipe.settings(size, run.mirror))
        self.discriminator = PatchGAN()
        self.networks = nn.ModuleDict({"purifier": self.purifier, "discriminator": self.discriminator}).to(self.device)
        self.optimizer = torch.optim.AdamW(self.networks.parameters(), betas=(0.9, 0.99))
        self.networks["norms"] = nn.ParameterList(self.norms.values())
        self.optimizer.add_param_group({"params": list(self.norms.values()), "weight_decay": 0})

    def round(self, number: int, photos: Photos) -> Iterator[float]:
        """Yields each step's loss. A round seeds itself, so a resumed run equals an unbroken one."""
        rng = random.Random(f"{self.run.seed}/{number}")
        torch.manual_seed(rng.getrandbits(63))
        clean = photos.draw(self.run.round_size, rng).to(self.device)
        targets = self.purifier.target(clean)
        directions = torch.zeros_like(clean)
        references: list[Tensor] = []
        if self.recipe.attacked_pairs and number >= int(self.recipe.pixel_only_share * self.run.rounds):
            directions, references = self._consult_classifier(clean, targets)
        batches = [batch for _ in range(PASSES) for batch in torch.randperm(len(clean)).split(BATCH)]
        for step, batch in enumerate(batches, number * self.round_steps):
            rate = min(1, (step + 1) / 100) * (1 + math.cos(math.pi * step / self.steps)) / 2
            for group, peak in zip(self.optimizer.param_groups, (LEARNING_RATE, ADAPTATION_RATE), strict=True):
                group["lr"] = peak * rate
            sources = at_random_epsilons(clean[batch], directions[batch])
            yield self._step(sources, targets[batch], [reference[batch] for reference in references])

    def _consult_classifier(self, clean: Tensor, targets: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Attack directions; and the logits of the clean images, followed by the features of the targets."""
        rows = []
        for images, target, attack in zip(clean.split(BATCH), targets.split(BATCH), cycle(ATTACKS)):
            direction = attack.direction(images, self.classifier, self.surrogate)
            rows.append([direction, self.classifier(images), *self.classifier.features(target)[1]])
        directions, *references = map(torch.cat, zip(*rows, strict=True))
        return directions, references

    def _step(self, sources: Tensor, targets: Tensor, references: list[Tensor]) -> float:
        # The noise's level varies, so that an operator can turn it up or down a little without training again.
        noise = torch.randn(len(sources), *self.purifier.noise_shape) * (0.7 + 0.6 * torch.rand(len(sources), 1, 1, 1))
        denoised = self.purifier.wiener(sources, noise.to(self.device))
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.dtype == torch.bfloat16):
            outputs = self.purifier.generate(denoised)
            generated, real = self.discriminator(denoised, outputs), self.discriminator(denoised, targets)
        loss = F.l1_loss(outputs, targets) + F.mse_loss(outputs, targets)
        loss = loss + self.recipe.adversarial_weight * (generated - 1).square().mean()
        if references:
            loss = loss + self._classifier_loss(outputs.clamp(0, 1), *references)
        discriminator_loss = (generated.square().mean() + (real - 1).square().mean()) / 2
        self.optimizer.zero_grad()
        discriminator_loss.backward(inputs=list(self.discriminator.parameters()), retain_graph=True)
        loss.backward(inputs=[*self.purifier.parameters(), *self.norms.values()])
        nn.utils.clip_grad_norm_(self.purifier.parameters(), 1.0, error_if_nonfinite=True)
        self.optimizer.step()
        return float(loss.detach())

    def _classifier_loss(self, outputs: Tensor, clean_logits: Tensor, *clean_features: Tensor) -> Tensor:
        logits, features = self.student.features(outputs)
        errors = [_cosine_distance(a, b) for a, b in zip(features, clean_features, strict=True)]
        student, teacher = (logits / TEMPERATURE).log_softmax(1), (clean_logits / TEMPERATURE).softmax(1)
        divergence = F.kl_div(student, teacher, reduction="batchmean")
        return self.recipe.feature_weight * torch.stack(errors).mean() + self.recipe.logit_weight * divergence


def _cosine_distance(a: Tensor, b: Tensor) -> Tensor:
    """Feature maps are channels-last, and flatten for free in that order."""
    rows_a, rows_b = (maps.permute(0, 2, 3, 1).flatten(1).float() for maps in (a, b))
    cosines: Tensor = (rows_a * rows_b).sum(1) / (rows_a.norm(dim=1) * rows_b.norm(dim=1))
    return 1 - cosines.mean()
