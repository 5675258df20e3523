"""A small, untrained Stable Diffusion, made of diffusers' own classes so that any tool can open its folder."""

from typing import Any

from diffusers import AutoencoderKL, DDIMScheduler, StableDiffusionImg2ImgPipeline, UNet2DConditionModel
from transformers import CLIPTextConfig, CLIPTextModel, CLIPTokenizer

GROUPS = 8
TEXT_WIDTH = 8
SMALL = 64  # Up to this size a latent spans 4 pixels each way. Beyond it, 8, as in Stable Diffusion.


def new_pipeline(size: int, width: int, **unet_options: Any) -> Any:
    """The layout needs a tokenizer and a text encoder, but these only ever see the empty prompt."""
    channels = [width, 2 * width, 2 * width] + [4 * width] * (size > SMALL)
    factor = 2 ** (len(channels) - 1)
    latent_size = -(-size // factor)
    vae = AutoencoderKL(
        down_block_types=["DownEncoderBlock2D"] * len(channels),
        up_block_types=["UpDecoderBlock2D"] * len(channels),
        block_out_channels=channels,
        norm_num_groups=GROUPS,
        sample_size=latent_size * factor,
        scaling_factor=1.0,
    )
    unet = UNet2DConditionModel(
        sample_size=latent_size,
        down_block_types=["DownBlock2D"] * 2,
        up_block_types=["UpBlock2D"] * 2,
        block_out_channels=[2 * width, 4 * width],
        layers_per_block=1,
        norm_num_groups=GROUPS,
        cross_attention_dim=TEXT_WIDTH,
        attention_head_dim=2,
        **unet_options,
    )
    scheduler = DDIMScheduler(
        beta_start=0.00085,
        beta_end=0.012,
        beta_schedule="scaled_linear",
        prediction_type="v_prediction",
        timestep_spacing="trailing",
        clip_sample=False,
        steps_offset=1,
    )
    text = CLIPTextConfig(
        vocab_size=2,
        bos_token_id=0,
        eos_token_id=1,
        hidden_size=TEXT_WIDTH,
        intermediate_size=TEXT_WIDTH,
        num_hidden_layers=1,
        num_attention_heads=1,
        max_position_embeddings=4,
    )
    tokenizer = CLIPTokenizer({"<|startoftext|>": 0, "<|endoftext|>": 1}, model_max_length=4)
    return StableDiffusionImg2ImgPipeline(
        vae, CLIPTextModel(text).eval(), tokenizer, unet, scheduler, None, None, requires_safety_checker=False
    )
