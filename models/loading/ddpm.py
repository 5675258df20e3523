"""A pretrained pixel-space DDPM, as a denoiser."""

from pathlib import Path

from torch import Tensor, nn
from torch.nn import functional as F

from pixrinse.models.loading.pretrained import (
    SCHEDULE,
    WEIGHTS,
    Precision,
    load_network,
    locate,
    number_type,
    read_config,
)
from pixrinse.models.networks.autoencoder import to_unit_range
from pixrinse.models.networks.scheduled import ScheduledUNet

FLAT = ("config.json", WEIGHTS, SCHEDULE)
NESTED = ("unet/config.json", f"unet/{WEIGHTS}", f"scheduler/{SCHEDULE}")


class Ddpm(nn.Module):
    """Called as `Denoiser` is. The image is never resized, since that would change the level of its noise."""

    def __init__(self, checkpoint: Path | str, precision: Precision) -> None:
        from diffusers import UNet2DModel

        super().__init__()
        folder = locate(checkpoint, NESTED, FLAT)
        if (folder / "vae").exists() or (folder / "vqvae").exists():
            raise ValueError(f"{checkpoint} is a latent model, and this kind works on pixels: see the kind sd")
        parts = (folder / "unet", folder / "scheduler") if (folder / NESTED[0]).exists() else (folder, folder)
        unet = load_network(UNet2DModel, parts[0], number_type(precision))
        if unet.config.in_channels not in (1, 3):
            raise ValueError(f"{checkpoint} takes {unet.config.in_channels} channels, not grey or RGB pixels")
        unet.enable_gradient_checkpointing()
        self.grey = unet.config.in_channels == 1
        self.multiple = 2 ** (len(unet.config.block_out_channels) - 1)
        self.scheduled = ScheduledUNet(unet, read_config(parts[1] / SCHEDULE))

    def forward(self, noisy: Tensor, sigma: Tensor) -> Tensor:
        """`sigma` is (N, 1, 1, 1), in pixel units. A DDPM's own run from -1 to 1, and so are twice as many."""
        size = noisy.shape[-1]
        state = F.pad(2 * noisy - 1, (0, -size % self.multiple) * 2, "reflect")
        if self.grey:
            state, sigma = state.mean(1, keepdim=True), sigma / 3**0.5
        clean: Tensor = self.scheduled(state, 2 * sigma)[..., :size, :size]
        return to_unit_range(clean).expand_as(noisy)
