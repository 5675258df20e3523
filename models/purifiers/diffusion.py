"""Diffusion purification in pixel space."""

from pathlib import Path

from pydantic import PositiveFloat, PositiveInt, validate_call
from torch import Tensor, nn

from pixrinse.models.loading.ddpm import Ddpm
from pixrinse.models.loading.pretrained import Precision
from pixrinse.models.networks.denoiser import Denoiser
from pixrinse.models.purifiers.img2img import Img2Img


class Diffusion(Img2Img):
    """It sees an image only as `image + sigma * noise`, which is what a certificate rests on."""

    denoiser: nn.Module

    @validate_call
    def __init__(
        self,
        input_size: int,
        *,
        sigma: PositiveFloat,
        steps: PositiveInt = 1,
        width: PositiveInt | None = None,
        checkpoint: Path | str | None = None,
        precision: Precision = "auto",
    ) -> None:
        super().__init__(input_size)
        self.sigma = sigma
        self.steps = steps
        self.noise_shape = (3, input_size, input_size)
        self.tunable = checkpoint is None
        if width and checkpoint is None:
            self.denoiser = Denoiser(input_size, width)
        elif checkpoint and width is None:
            self.denoiser = Ddpm(checkpoint, precision)
        else:
            raise ValueError("give either width, for weights trained here, or checkpoint, for a diffusers DDPM")

    def sigmas(self, strength: Tensor) -> list[Tensor]:
        return [strength * self.sigma * (1 - step / self.steps) for step in range(self.steps)]

    def denoise(self, state: Tensor, sigma: Tensor) -> Tensor:
        clean: Tensor = self.denoiser(state, sigma)
        return clean
