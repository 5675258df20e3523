"""A diffusers U-Net with its noise schedule, as a denoiser that is told the level of the noise."""

from typing import Any

import torch
from torch import Tensor, nn

PREDICTIONS = ("epsilon", "v_prediction", "sample")


class ScheduledUNet(nn.Module):
    """Maps `clean + sigma * noise` to its best guess at `clean`. Only the U-Net itself runs in half precision.

    It keeps nothing between calls, as a diffusers scheduler does, so threads can share it.
    """

    sigmas: Tensor  # Of each timestep.

    def __init__(self, unet: Any, schedule: dict[str, Any]) -> None:
        from diffusers import DDIMScheduler  # The import takes seconds, and most deployments never need it.

        super().__init__()
        self.unet = unet
        self.prediction = schedule.get("prediction_type", "epsilon")
        if "beta_schedule" not in schedule or self.prediction not in PREDICTIONS:
            raise ValueError(f"the scheduler must have betas, and a prediction_type among {', '.join(PREDICTIONS)}")
        if unet.class_embedding is not None:
            raise ValueError("a class-conditional U-Net needs the label that the classifier is there to find")
        kept = DDIMScheduler.from_config(schedule).alphas_cumprod.double().clamp(min=1e-12)  # Some end at zero.
        self.register_buffer("sigmas", (1 / kept - 1).sqrt().float(), persistent=False)

    def forward(self, state: Tensor, sigma: Tensor, **conditions: Tensor) -> Tensor:
        """`sigma` is (N, 1, 1, 1)."""
        timesteps = (sigma.view(-1, 1) - self.sigmas).abs().argmin(1)
        scale = (1 + sigma**2).rsqrt()
        scaled = (state * scale).to(self.unet.dtype, memory_format=torch.channels_last)
        # Any further channels are a learned variance, which deterministic steps do not use.
        output: Tensor = self.unet(scaled, timesteps, **conditions).sample[:, : state.shape[1]].float()
        if self.prediction == "epsilon":
            return state - sigma * output
        return scale * (scale * state - sigma * output) if self.prediction == "v_prediction" else output
