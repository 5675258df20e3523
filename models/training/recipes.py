"""The ways to train a purifier in front of a classifier."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import torch
from torch import Tensor

from pixrinse.models.looks import ONE_SIZE_ZOOM, SMALL
from pixrinse.models.training.pairs import PairAttack


@dataclass(frozen=True, kw_only=True)
class Recipe(ABC):
    kind: ClassVar[str]
    needs_network: ClassVar[bool] = True  # Whether a warm start is pointless without the network's weights.

    attacks: tuple[PairAttack, ...] = ()  # Batches take them in turn.
    self_attack: bool = False  # Each pass attacks the next along the gradients so far (Shafahi et al., 2019).
    epsilons: tuple[float, ...] = (0,)  # In 255ths. Each use of a pair draws one.
    pixel_weight: float = 1
    feature_weight: float = 0  # Cosine distance from the stock classifier's features of the clean image.
    logit_weight: float = 0  # KL divergence from its prediction on the clean image.
    adversarial_weight: float = 0  # The discriminator's.
    pixel_only_share: float = 1  # The first rounds skip the classifier, which is most of a step's cost.
    rate: float = 2e-3
    adaptation_rate: float = 2e-3
    adapted_weights: int = 1_500_000

    @abstractmethod
    def settings(self, input_size: int) -> dict[str, dict[str, Any]]:
        """The profile's entries, by name. The first is trained, and the others share its weights."""

    @abstractmethod
    def corrupt(self, purifier: Any, clean: Tensor, attacked: Tensor) -> tuple[Tensor, ...]:
        """The inputs of the purifier's network, with fresh noise. The first is an image."""

    @abstractmethod
    def restore(self, purifier: Any, *inputs: Tensor) -> Tensor:
        """The network's output, before it is clipped."""


@dataclass(frozen=True, kw_only=True)
class Pix2PixRecipe(Recipe):
    kind = "pix2pix"
    needs_network = False  # A new generator changes nothing, and the adapted classifier does most of the work.

    scale: float  # The purifier's size over the classifier's input size.
    zoom: float | None = None
    luma_noise: float = 0
    chroma_noise: float = 0
    first_scale: float | None = None  # The same for a first look, if there is to be one.
    margin: float = 3  # The lead in logits at which the first look answers alone.
    mirror: bool = False
    wiener: bool = True
    width: int = 32

    def settings(self, input_size: int) -> dict[str, dict[str, Any]]:
        def side(scale: float) -> int:
            return 8 * math.ceil(input_size * scale / 8 - 0.01)

        settings = {name: vars(self)[name] for name in ("luma_noise", "chroma_noise", "mirror", "wiener", "width")}
        settings["size"] = side(self.scale)
        if self.zoom:
            settings["zoom"] = self.zoom
        if self.first_scale and input_size >= SMALL:
            settings["first_look"] = {"size": side(self.first_scale), "margin": self.margin}
        return {"pix2pix": settings}

    def corrupt(self, purifier: Any, clean: Tensor, attacked: Tensor) -> tuple[Tensor, ...]:
        """The noise's level varies, so that an operator can turn it up or down a little without training again."""
        level = 0.8 + 0.4 * torch.rand(len(clean), 1, 1, 1, device=clean.device)
        return (purifier.wiener(attacked, level * purifier.fresh_noise(clean)),)

    def restore(self, purifier: Any, *inputs: Tensor) -> Tensor:
        output: Tensor = purifier.generate(*inputs)
        return output


@dataclass(frozen=True, kw_only=True)
class DiffusionRecipe(Recipe):
    kind = "diffusion"

    sigma: float = 0.2
    strong: float = 3  # The second level, as a multiple of the first.
    width: int = 64

    def settings(self, input_size: int) -> dict[str, dict[str, Any]]:
        levels = {"diffusion": self.sigma, "diffusion-strong": self.sigma * self.strong}
        return {name: {"sigma": round(sigma, 6), "steps": 1, "width": self.width} for name, sigma in levels.items()}

    def corrupt(self, purifier: Any, clean: Tensor, attacked: Tensor) -> tuple[Tensor, ...]:
        """A third of the images get each of the two levels. The rest cover the dial from far below to above them.

        Below the strong level, the attack shrinks with the noise: a low level is chosen for its clean accuracy.
        """
        choice, spread = torch.rand(2, len(clean), 1, 1, 1, device=clean.device)
        anywhere = 0.25 + spread**2 * (1.4 * self.strong - 0.25)
        level = torch.where(choice < 1 / 3, 1, torch.where(choice < 2 / 3, self.strong, anywhere))
        sigma = self.sigma * level
        return clean.lerp(attacked, (level / self.strong).clamp(max=1)) + sigma * torch.randn_like(clean), sigma

    def restore(self, purifier: Any, *inputs: Tensor) -> Tensor:
        output: Tensor = purifier.denoiser(*inputs)
        return output


PIX2PIX = {
    "default": Pix2PixRecipe(
        scale=256 / 224,
        first_scale=160 / 224,
        luma_noise=0.055,
        chroma_noise=0.068,
        mirror=True,
        width=8,
        attacks=(
            PairAttack("stock", 4, aware=True, form="grey"),
            PairAttack("stock", 1),
            PairAttack("adapted", 3, aware=True),
            PairAttack("surrogate", 1),
            PairAttack("stock", 3, aware=True, form="smooth"),
            PairAttack("stock", 2),
            PairAttack("adapted", 3, aware=True, form="grey"),
            PairAttack("stock", 1),
            PairAttack("surrogate", 3),
            PairAttack("stock", 4, aware=True),
            PairAttack("stock", 3, aware=True, form="smooth"),
        ),
        epsilons=(0, 0, 0, 0, 3, 4, 4, 4, 6, 6, 8, 8),
        feature_weight=1,
        logit_weight=0.3,
        rate=3e-3,
        adaptation_rate=7e-4,
        adversarial_weight=0.001,
        pixel_only_share=0.15,
    ),
    # The paper enlarges digits from 28 to 128 pixels. Photos are large already, so they grow only from 224 to 256.
    "paper": Pix2PixRecipe(scale=256 / 224, adversarial_weight=0.01),
}

ABLATIONS: dict[str, dict[str, Any]] = {
    "noise": {"luma_noise": 0, "chroma_noise": 0},
    "first-look": {"first_scale": None},
    "resampling": {"scale": 1, "zoom": None, "first_scale": None, "mirror": False},
    "wiener": {"wiener": False},
    "generator": {"width": 0, "adversarial_weight": 0, "pixel_only_share": 0},
    "discriminator": {"adversarial_weight": 0},
}


def pix2pix_recipe(
    name: str, mirror: bool, without: Sequence[str] = (), width: int | None = None, one_size: int | None = None
) -> Pix2PixRecipe:
    """`one_size` is the input's size, for a classifier that resizes all it is given."""
    recipe = PIX2PIX[name]
    if one_size:  # A first look would be enlarged to that size, and save nothing.
        recipe = replace(recipe, first_scale=None)
        if name == "default" and one_size >= SMALL:
            recipe = replace(recipe, scale=1, zoom=ONE_SIZE_ZOOM)
    recipe = replace(recipe, width=width or recipe.width)
    for part in without:
        recipe = replace(recipe, **ABLATIONS[part])
    return replace(recipe, mirror=recipe.mirror and mirror)


def diffusion_recipe(sigma: float, width: int, attacked: float, epsilon: float) -> DiffusionRecipe:
    """`attacked` is the share of each batch that is attacked through the whole defence, at up to `epsilon`."""
    count = round(20 * attacked)
    return DiffusionRecipe(
        sigma=sigma,
        width=width,
        self_attack=count > 0,
        epsilons=(0,) * (20 - count) + tuple(255 * epsilon / (1 + index % 2) for index in range(count)),
        pixel_weight=4,
        feature_weight=1.5,
        logit_weight=0.3,
        pixel_only_share=0.15,
    )
