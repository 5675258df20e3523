"""The product's purifiers, trained for digits in front of a victim that never changes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pixrinse.models.purifiers.base import Purifier
from pixrinse.models.purifiers.diffusion import Diffusion
from pixrinse.models.purifiers.pix2pix import Pix2Pix
from pixrinse.models.reproduce.batches import purify
from pixrinse.models.reproduce.data import Split
from pixrinse.models.reproduce.guard.attacks import FGSM, SHORT_PGD, attack
from pixrinse.models.reproduce.guard.digits import SIDE
from pixrinse.models.training.loop import Schedule, fit

SHIFT = 2
WIDTH = 16


@dataclass(frozen=True)
class Recipe:
    title: str
    build: Callable[[], Purifier]
    attacked: bool = True  # Whether attacked images are mixed in, as in section 6.4 of the paper.
    victim_weight: float = 0.03  # Of the victim's cross-entropy on the output, beside the pixels' squared error.


_diffusion = partial(Diffusion, SIDE, sigma=0.15, width=WIDTH)
_pix2pix = partial(Pix2Pix, SIDE, size=32, luma_noise=0.05, chroma_noise=0, mirror=False, width=WIDTH)
RECIPES = {
    "diffusion-clean": Recipe("Diffusion, clean images only", partial(_diffusion, sigma=0.5), False, victim_weight=0),
    "diffusion-pixels": Recipe("Diffusion, pixel loss only", _diffusion, victim_weight=0),
    "diffusion": Recipe("Diffusion", _diffusion),
    "pix2pix": Recipe("Pix2Pix", _pix2pix),
}


def rinse(purifier: Purifier, images: Tensor, strength: Tensor | None = None) -> Tensor:
    """Pix2Pix enlarges an image, and the victim takes only the original size."""
    return F.interpolate(purify(purifier, images, strength), (SIDE, SIDE), mode="bilinear")


def attacked_copies(train: Split, *classifiers: nn.Module) -> Tensor:
    """uint8 (versions, N, 1, S, S): the clean images, then each attack on each classifier."""
    versions = [train.images]
    versions += [attack(how, model, train.images, train.labels) for model in classifiers for how in (FGSM, SHORT_PGD)]
    return torch.stack([(images * 255).round().byte() for images in versions])


def train_purifier(
    purifier: Purifier, path: Path, recipe: Recipe, copies: Tensor, labels: Tensor, victim: nn.Module, epochs: int
) -> None:
    def loss(batch: Tensor) -> Tensor:
        version = torch.randint_like(batch, len(copies) if recipe.attacked else 1)
        sources, targets = _shifted(torch.cat([copies[version, batch], copies[0, batch]], 1) / 255).split(1, 1)
        outputs = rinse(purifier, sources, strength=1.5 * torch.rand(len(batch), device=batch.device))
        error = F.mse_loss(outputs, targets)
        if recipe.victim_weight:
            error = error + recipe.victim_weight * F.cross_entropy(victim(outputs), labels[batch])
        return error

    fit(purifier, loss, len(labels), Schedule(epochs, rate=0.01), path)


def _shifted(images: Tensor) -> Tensor:
    """Each image rolled by a few pixels. Padding would leave a border that no attack had touched."""
    shifts = torch.randint(-SHIFT, SHIFT + 1, (2, len(images), 1), device=images.device)
    rows, columns = (torch.arange(SIDE, device=images.device) + shifts) % SIDE
    return images.take_along_dim(rows[:, None, :, None], 2).take_along_dim(columns[:, None, None, :], 3)
