"""What every purifier is."""

import math

import torch
from torch import Tensor, nn


class Purifier(nn.Module):
    """Maps (N, 3, S, S) in [0, 1] to (N, 3, size, size) in [0, 1]. This base class changes nothing.

    `noise` is standard normal, of shape (N, *noise_shape). As it is an argument, `forward` is deterministic, and
    one module serves for inference, attack gradients, training and export.
    """

    exact_gradient = True  # If not, the backward pass is an approximation (BPDA), and reports say so.
    tunable = False  # Whether the tuned engine exports it, at low precision. Others run in torch.

    def __init__(self, input_size: int) -> None:
        super().__init__()
        self.size = input_size
        self.noise_shape: tuple[int, ...] = (0,)
        self.random = False  # Whether the noise changes the output.
        self.mirror = False  # Whether the output is flipped left to right.
        self.strength = 1.0
        self.margin = 0.0  # With a first look, the lead in logits at which that look answers alone.

    def forward(self, images: Tensor, noise: Tensor) -> Tensor:
        return images

    def at_strength(self, images: Tensor, noise: Tensor, strength: Tensor) -> Tensor:
        """With a strength for each image in place of its own. Unless a kind says otherwise, it multiplies the noise."""
        purified: Tensor = self(images, noise * strength.view(-1, *[1] * len(self.noise_shape)))
        return purified

    def first_look(self) -> Purifier | None:
        """A cheaper view that is classified first, if the purifier has one. See `models/looks.py`."""
        return None

    def looks(self) -> list[Purifier]:
        """Each view that the classifier may be shown, in the order that they are tried."""
        first = self.first_look()
        return [self] if first is None else [first, self]

    def any_look(self) -> Purifier:
        """One of them at random, for training."""
        looks = self.looks()
        return looks[int(torch.randint(len(looks), ()))] if len(looks) > 1 else self

    def own_noise(self, noise: Tensor) -> Tensor:
        """As many of the leading values of a larger draw as this look needs. An engine's seed gives the same ones."""
        return noise.flatten(1)[:, : math.prod(self.noise_shape)].reshape(-1, *self.noise_shape)

    def fresh_noise(self, images: Tensor) -> Tensor:
        """From torch's generator. Serving seeds its own."""
        return torch.randn(len(images), *self.noise_shape, device=images.device)

    def target(self, clean: Tensor) -> Tensor:
        """What a perfect purifier would give: the clean image in the output's geometry."""
        return clean


def round_through(values: Tensor) -> Tensor:
    """Rounds, and passes the gradient on unchanged. A purifier that uses it has no exact gradient."""
    return values.detach().round() + (values - values.detach())
