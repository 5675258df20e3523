"""Trains a small latent diffusion model from nothing, for the purifier `sd`.

The autoencoder and the U-Net learn side by side. Each is given clean and attacked images, and asked for clean ones.
"""

import math
import shutil
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from itertools import cycle
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pixrinse.models.attacks.pgd import pgd
from pixrinse.models.attacks.victim import Goal, Victim
from pixrinse.models.errors import CallerError
from pixrinse.models.loading.classifiers import load_classifier
from pixrinse.models.networks.autoencoder import Autoencoder
from pixrinse.models.networks.scheduled import ScheduledUNet
from pixrinse.models.profile import Profile, PurifierSpec
from pixrinse.models.purifiers.sd import DEFAULT_STRENGTH
from pixrinse.models.tensors import best_device, gradient_dtype, to_images
from pixrinse.models.training.layout import GROUPS, new_pipeline
from pixrinse.models.training.loop import TrainingTask, mixed_precision
from pixrinse.models.training.session import Run, seed_part
from pixrinse.models.training.trainer import WARM_UP_STEPS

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


class LatentTrainer:
    def __init__(self, base: Profile, recipe: LatentRecipe, run: Run, strength: float | None = None) -> None:
        """`strength` is the one to serve at. It does not change the training."""
        if recipe.width % GROUPS:
            raise CallerError("invalid_request", f"A latent model's width must be a multiple of {GROUPS}.")
        self.recipe, self.run, self.strength = recipe, run, strength
        self.notes = asdict(recipe) | {"kind": "sd"}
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
        group = {"params": list(self.networks.parameters()), "peak": RATE}
        self.optimizer = torch.optim.AdamW([group], betas=(0.9, 0.99), foreach=True)

    def task(self, pixels: Callable[[int], Tensor]) -> TrainingTask:
        """`pixels` gives the crops of the round with that number."""
        return TrainingTask(
            self.networks,
            self.optimizer,
            clipped=[list(network.parameters()) for network in self.networks],
            round=lambda number, time_share: self.round(number, pixels(number)),
            rounds=self.run.rounds,
            round_steps=self.run.round_steps,
            warm_up_steps=min(WARM_UP_STEPS, self.run.steps / 10),
        )

    def round(self, number: int, pixels: Tensor) -> Iterator[Tensor]:
        """For each step, fills in the gradients and yields the loss."""
        seed_part(self.run.seed, number)
        clean = to_images(pixels.to(self.device))
        attacked = self._attack(clean)
        batches = [batch for _ in range(self.run.passes) for batch in torch.randperm(len(clean)).split(self.run.batch)]
        for batch in batches:
            # Half of the attacks keep their full size, and the rest shrink at random.
            share = (2 * torch.rand(len(batch), 1, 1, 1, device=self.device)).clamp(max=1)
            with mixed_precision(self.device):
                loss = self._loss(clean[batch].lerp(attacked[batch], share), clean[batch])
            loss.backward()
            yield loss.detach()

    def save(self, out: Path, notes: dict[str, Any]) -> dict[str, PurifierSpec]:
        """Writes the model in diffusers' layout, and gives the entry that uses it."""
        folder = out / FOLDER
        self.pipeline.vae.register_to_config(scaling_factor=1 / float(self.networks.get_buffer("spread")))
        self.networks.to("cpu", memory_format=torch.contiguous_format)  # type: ignore[call-overload]
        self.pipeline.save_pretrained(folder)
        for weights in folder.rglob("*.safetensors"):  # They are written private, and a service may be another user.
            shutil.copymode(folder / "model_index.json", weights)
        settings: dict[str, Any] = {"checkpoint": FOLDER, "strength": self.strength or DEFAULT_STRENGTH, "steps": 1}
        return {"sd": PurifierSpec(kind="sd", settings=settings)}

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
