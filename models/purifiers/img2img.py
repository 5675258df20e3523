"""Noising and sampling, as every diffusion purifier does them."""

from itertools import pairwise

import torch
from torch import Tensor

from pixrinse.models.purifiers.base import Purifier


class Img2Img(Purifier):
    """Adds noise, and removes it in deterministic (DDIM) steps.

    A noisy state is `clean + sigma * noise`. A network that expects DDPM's scaling applies it in `denoise`.
    """

    def __init__(self, input_size: int) -> None:
        super().__init__(input_size)
        self.random = True

    def forward(self, images: Tensor, noise: Tensor) -> Tensor:
        return self.at_strength(images, noise, torch.full_like(images[:, 0, 0, 0], self.strength))

    def at_strength(self, images: Tensor, noise: Tensor, strength: Tensor) -> Tensor:
        return self.resample(images, noise, strength).clamp(0, 1)

    def resample(self, clean: Tensor, noise: Tensor, strength: Tensor) -> Tensor:
        """The noising and the steps, on pixels or on latents."""
        sigmas = self.sigmas(strength.view(-1, 1, 1, 1))
        state = clean + sigmas[0] * noise
        for sigma, lower in pairwise(sigmas):
            state = torch.lerp(self.denoise(state, sigma), state, lower / sigma.clamp(min=1e-8))
        return self.denoise(state, sigmas[-1])

    def sigmas(self, strength: Tensor) -> list[Tensor]:
        """The falling noise levels at which the steps start, each shaped like `strength`: (N, 1, 1, 1)."""
        raise NotImplementedError

    def denoise(self, state: Tensor, sigma: Tensor) -> Tensor:
        """The best guess at the clean state."""
        raise NotImplementedError
