"""Trains a small latent diffusion model from nothing, and writes a profile that serves it through `sd`.

The autoencoder and the U-Net learn side by side. Each is given clean and attacked images, and asked for clean ones.
"""

import math
import shutil
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from itertools import cycle
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pixrinse.models.assurance.thresholds import calibrate
from pixrinse.models.attacks.pgd import pgd
from pixrinse.models.attacks.victim import Goal, Victim
from pixrinse.models.errors import CallerError
from pixrinse.models.loading.classifiers import load_classifier
from pixrinse.models.networks.autoencoder import Autoencoder
from pixrinse.models.networks.scheduled import ScheduledUNet
from pixrinse.models.profile import Profile, PurifierSpec
from pixrinse.models.purifiers.sd import DEFAULT_STRENGTH
from pixrinse.models.tensors import best_device, gradient_dtype, to_images
from pixrinse.models.training.checkpoints import Checkpoint, checkpoint_in
from pixrinse.models.training.layout import GROUPS, new_pipeline
from pixrinse.models.training.loop import mixed_precision, rate_share
from pixrinse.models.training.output import write_profile
from pixrinse.models.training.photos import Photos
from pixrinse.models.training.trainer import WARM_UP_STEPS, Run

FOLDER = "sd"
RATE = 2e-3
ATTACK_STEPS = (10, 1, 5, 10)
KL_WEIGHT = 2e-3
MAX_WEIGHT = 10  # Of a faintly noised latent in the loss. Unbounded, those few would be all of it.


@dataclass(frozen=True)
class LatentRecipe:
    width: int
    attacked: float  # The share of the images that are attacked.
    epsilon: float


def train_latent(
    base: Profile, data: Path, out: Path, recipe: LatentRecipe, run: Run, strength: float | None = None
) -> None:
    """Train in front of `base`'s classifier. Calling it again resumes, and `strength` alone may then differ."""
    if recipe.width % GROUPS:
        raise CallerError("invalid_request", f"A latent model's width must be a multiple of {GROUPS}.")
    path = checkpoint_in(out)
    photos = Photos(data, base.manifest.input.size, run.vary, run.seed)
    held_out = photos.hold_out()
    trainer = LatentTrainer(base, recipe, run)
    notes = asdict(run) | asdict(recipe) | {"kind": "sd", "classifier": base.classifier_id, "files": len(photos.files)}
    checkpoint = Checkpoint(path, notes, trainer.networks, trainer.optimizer)
    numbers = range(checkpoint.resume(), run.rounds)
    checkpoint.follow(numbers, run.round_steps, map(trainer.round, numbers, photos.rounds(numbers, run.round_size)))
    trainer.save(out / FOLDER)
    settings = {"checkpoint": FOLDER, "strength": strength or DEFAULT_STRENGTH, "steps": 1}
    write_profile(base, out, {"sd": PurifierSpec(kind="sd", settings=settings)})
    if held_out:
        calibrate(Profile(out.resolve()), "sd", held_out)


class LatentTrainer:
    def __init__(self, base: Profile, recipe: LatentRecipe, run: Run) -> None:
        self.recipe, self.run = recipe, run
        self.device = best_device()
        if recipe.attacked:
            self.classifier = load_classifier(base).accelerate(self.device, gradient_dtype(self.device))
        torch.manual_seed(run.seed)
        self.pipeline = new_pipeline(base.manifest.input.size, recipe.width)
        self.prompt = self.pipeline.encode_prompt("", "cpu", 1, False)[0].detach().to(self.device)
        self.autoencoder = Autoencoder(
            self.pipeline.vae, base.manifest.input.size, self.pipeline.vae.config.sample_size
        )
        self.scheduled = ScheduledUNet(self.pipeline.unet, dict(self.pipeline.scheduler.config))
        self.networks = nn.ModuleList([self.autoencoder, self.scheduled])
        self.networks.register_buffer("spread", torch.ones(()))  # The latents' running standard deviation.
        self.networks.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.optimizer = torch.optim.AdamW(self.networks.parameters(), betas=(0.9, 0.99), foreach=True)

    def round(self, number: int, pixels: Tensor) -> Iterator[Tensor]:
        """Yields each step's loss."""
        self.run.seed_round(number)
        clean = to_images(pixels.to(self.device))
        attacked = self._attack(clean)
        batches = [batch for _ in range(self.run.passes) for batch in torch.randperm(len(clean)).split(self.run.batch)]
        for step, batch in enumerate(batches, number * self.run.round_steps):
            warm_up = min(WARM_UP_STEPS, self.run.steps / 10)
            self.optimizer.param_groups[0]["lr"] = RATE * rate_share(step, self.run.steps, warm_up)
            # Half of the attacks keep their full size, and the rest shrink at random.
            share = (2 * torch.rand(len(batch), 1, 1, 1, device=self.device)).clamp(max=1)
            with mixed_precision(self.device):
                loss = self._loss(clean[batch].lerp(attacked[batch], share), clean[batch])
            self.optimizer.zero_grad()
            loss.backward()
            for network in self.networks:
                nn.utils.clip_grad_norm_(network.parameters(), 1.0, foreach=True)
            self.optimizer.step()
            yield loss.detach()

    def save(self, folder: Path) -> None:
        self.pipeline.vae.register_to_config(scaling_factor=1 / float(self.networks.get_buffer("spread")))
        self.networks.to("cpu", memory_format=torch.contiguous_format)  # type: ignore[call-overload]
        self.pipeline.save_pretrained(folder)
        for weights in folder.rglob("*.safetensors"):  # They are written private, and a service may be another user.
            shutil.copymode(folder / "model_index.json", weights)

    def _attack(self, clean: Tensor) -> Tensor:
        """The images, with the first of them attacked. PGD pushes away from the prediction, so it needs no labels."""
        attacked = clean.clone()
        if count := math.ceil(self.recipe.attacked * len(clean)):
            for images, steps in zip(attacked[:count].split(self.run.batch), cycle(ATTACK_STEPS)):
                goal = Goal(self.classifier(images).argmax(1))
                images.copy_(pgd(Victim(self.classifier), images, goal, self.recipe.epsilon, steps))
        return attacked

    def _loss(self, sources: Tensor, clean: Tensor) -> Tensor:
        mean, deviation = self.autoencoder.distribution(sources)
        latents = mean + deviation * torch.randn_like(mean)
        rebuilt = F.mse_loss(self.autoencoder.rebuild(latents), 2 * clean - 1)
        divergence = (mean**2 + deviation**2 - 1 - 2 * deviation.log()).mean() / 2

        with torch.no_grad():
            targets, _ = self.autoencoder.distribution(clean)
            spread = self.networks.get_buffer("spread").lerp_(latents.std(), 0.05)
        # Purification uses the faint end of the schedule, so that end is drawn most.
        timesteps = torch.rand(len(clean), 1, 1, 1, device=self.device) ** 2 * len(self.scheduled.sigmas)
        sigma = self.scheduled.sigmas[timesteps.long()]
        noisy = latents.detach() / spread + sigma * torch.randn_like(latents)
        denoised = self.scheduled(noisy, sigma, encoder_hidden_states=self.prompt.expand(len(clean), -1, -1))
        errors = (1 + sigma**-2).clamp(max=MAX_WEIGHT) * (denoised - targets / spread) ** 2
        loss: Tensor = rebuilt + KL_WEIGHT * divergence + errors.mean()
        return loss
