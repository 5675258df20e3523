"""Stable Diffusion's img2img, with an empty prompt.

It drives the autoencoder and the U-Net itself: diffusers' pipeline has no gradient, and threads cannot share it.
"""

import re
from pathlib import Path
from typing import Annotated, Any

import torch
from pydantic import Field, NonNegativeInt, PositiveInt, validate_call
from torch import Tensor

from pixrinse.models.errors import CallerError, ServiceError
from pixrinse.models.loading.pretrained import (
    SCHEDULE,
    WEIGHTS,
    Precision,
    load_network,
    locate,
    number_type,
    peek_config,
    read_config,
    reading,
)
from pixrinse.models.networks.autoencoder import Autoencoder, reduction
from pixrinse.models.networks.scheduled import ScheduledUNet
from pixrinse.models.purifiers.img2img import Img2Img

DEFAULT_CHECKPOINT = "stable-diffusion-v1-5/stable-diffusion-v1-5"
DEFAULT_STRENGTH = 0.2
LATENT_SIZE = 64  # Stable Diffusion 1.x's.

FILES = (
    *(f"{part}/{name}" for part in ("unet", "vae") for name in ("config.json", WEIGHTS)),
    f"scheduler/{SCHEDULE}",
    "text_encoder/config.json",
    "text_encoder/model.safetensors",
    "tokenizer/tokenizer_config.json",
)
OLD_TOKENIZER = ("tokenizer/vocab.json", "tokenizer/merges.txt", "tokenizer/special_tokens_map.json")
NEW_TOKENIZER = ("tokenizer/tokenizer.json",)

# A pass takes about 1 GB for each 512x512 image, so a large batch goes in parts.
CPU_PIXELS = 512**2
GPU_PIXELS = 8 * 512**2
VISIBLE = 0.05  # An image with a brighter pixel than this must not come out black.


class StableDiffusion(Img2Img):
    """`strength` is the share of the noise schedule that is applied. `steps` are those that run, whatever it is."""

    prompt: Tensor

    @validate_call
    def __init__(
        self,
        input_size: int,
        *,
        checkpoint: Path | str = DEFAULT_CHECKPOINT,
        strength: Annotated[float, Field(gt=0, le=1)] | None = None,
        timestep: NonNegativeInt | None = None,
        steps: PositiveInt = 1,
        resolution: PositiveInt | None = None,
        precision: Precision = "auto",
    ) -> None:
        super().__init__(input_size)
        if strength is not None and timestep is not None:
            raise ValueError("give strength or timestep, not both")
        config = peek_config(checkpoint, "unet/config.json")
        if config.get("addition_embed_type") or config.get("in_channels") != config.get("out_channels"):
            raise ValueError(f"{checkpoint} needs more than an image and a prompt, as SDXL and inpainting models do")
        folder = locate(checkpoint, FILES + OLD_TOKENIZER, FILES + NEW_TOKENIZER)

        from diffusers import AutoencoderKL, UNet2DConditionModel

        dtype = number_type(precision)
        self.register_buffer("prompt", _empty_prompt(folder).to(dtype), persistent=False)
        vae = load_network(AutoencoderKL, folder / "vae", dtype)
        unet = load_network(UNet2DConditionModel, folder / "unet", dtype)
        for network in (vae, unet):
            network.enable_gradient_checkpointing()
        self.autoencoder = Autoencoder(vae, input_size, resolution or _latent_size(config) * reduction(vae))
        self.autoencoder.fuse_upsampling()
        self.scheduled = ScheduledUNet(unet, read_config(folder / "scheduler" / SCHEDULE))
        self.noise_shape = (2, *self.autoencoder.latent_shape)  # For the encoder's draw, and for the diffusion.
        self.steps = steps
        self.timesteps = len(self.scheduled.sigmas)
        self.strength = (strength or DEFAULT_STRENGTH) if timestep is None else (timestep + 1) / self.timesteps
        if self.strength > 1:
            raise ValueError(f"timestep must be under {self.timesteps}")

    def at_strength(self, images: Tensor, noise: Tensor, strength: Tensor) -> Tensor:
        if not ((strength > 0) & (strength <= 1)).all():
            raise CallerError("bad_strength", "Stable Diffusion's strength must be above 0 and at most 1.")
        count = max(1, (GPU_PIXELS if images.is_cuda else CPU_PIXELS) // self.autoencoder.resolution**2)
        parts = (values.split(count) for values in (images, noise, strength))
        purified = torch.cat(list(map(self._img2img, *parts, strict=True)))
        if not purified.isfinite().all():
            raise ServiceError("inference_failed", "Stable Diffusion produced NaN or infinity. Try precision fp32.")
        if ((purified.flatten(1).amax(1) < 1 / 255) & (images.flatten(1).amax(1) > VISIBLE)).any():
            raise ServiceError("inference_failed", "Stable Diffusion produced a black image, so there is no answer.")
        return purified

    def _img2img(self, images: Tensor, noise: Tensor, strength: Tensor) -> Tensor:
        return self.autoencoder.decode(self.resample(self.autoencoder(images, noise[:, 0]), noise[:, 1], strength))

    def sigmas(self, strength: Tensor) -> list[Tensor]:
        """Evenly spaced timesteps, in the way that diffusers calls trailing."""
        counts = (strength * self.timesteps * left / self.steps for left in range(self.steps, 0, -1))
        return [self.scheduled.sigmas[count.round().long().clamp(min=1) - 1] for count in counts]

    def denoise(self, state: Tensor, sigma: Tensor) -> Tensor:
        """With an empty prompt, guidance would compare a prediction with itself, so there is no second pass."""
        conditions = {"encoder_hidden_states": self.prompt.expand(len(state), -1, -1)}
        if width := self.scheduled.unet.config.time_cond_proj_dim:  # A consistency model is told the guidance: none.
            sines_and_cosines = self.prompt.new_tensor([0, 1]).repeat_interleave(width // 2)
            conditions["timestep_cond"] = sines_and_cosines.expand(len(state), -1)
        clean: Tensor = self.scheduled(state, sigma, **conditions)
        return clean


def _latent_size(config: dict[str, Any]) -> int:
    """The side of the latents that a U-Net was trained on. Before diffusers 0.9, SD 1.x was saved with 32 for 64."""
    written_by = [int(part) for part in re.findall(r"\d+", config.get("_diffusers_version", "1"))]
    stated = int(config.get("sample_size") or LATENT_SIZE)
    return max(stated, LATENT_SIZE) if written_by < [0, 9] else stated


def _empty_prompt(folder: Path) -> Tensor:
    """Its embedding is all that is kept of the text encoder."""
    from transformers import CLIPTextModel, CLIPTokenizer, logging

    logging.disable_progress_bar()  # It would land in the worker's log.
    encoder = load_network(CLIPTextModel, folder / "text_encoder", torch.float32)
    with reading(folder / "tokenizer"):
        tokenizer = CLIPTokenizer.from_pretrained(folder / "tokenizer", local_files_only=True)
        tokens = tokenizer("", padding="max_length", max_length=encoder.config.max_position_embeddings)
        embedding: Tensor = encoder(torch.tensor([tokens.input_ids]))[0]
    return embedding
