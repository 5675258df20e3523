"""Times `sd` beside diffusers' img2img pipeline, on Stable Diffusion 1.5's architecture with RANDOM weights."""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from diffusers import AutoencoderKL, StableDiffusionImg2ImgPipeline, UNet2DConditionModel
from torch import Tensor
from transformers import CLIPTextConfig, CLIPTextModel

from pixrinse.models.geometry import Geometry
from pixrinse.models.images import decode
from pixrinse.models.loading.pretrained import number_type
from pixrinse.models.purifiers.sd import DEFAULT_STRENGTH, StableDiffusion
from pixrinse.models.tensors import best_device, to_images
from pixrinse.models.training.layout import new_pipeline

SAMPLES = Path(__file__).parents[1] / "models/samples"


def random_pipeline() -> Any:
    """Half precision keeps the folder to 2 GB. The prompt is empty, so the tokenizer needs no words."""
    parts = new_pipeline(8, 8).components
    parts["tokenizer"].model_max_length = 77
    text = CLIPTextConfig(hidden_size=768, intermediate_size=3072, num_attention_heads=12, eos_token_id=1)
    with torch.device("meta"):
        parts["unet"] = UNet2DConditionModel(sample_size=64, cross_attention_dim=768)
        parts["vae"] = AutoencoderKL(
            down_block_types=["DownEncoderBlock2D"] * 4,
            up_block_types=["UpDecoderBlock2D"] * 4,
            block_out_channels=[128, 256, 512, 512],
            layers_per_block=2,
            sample_size=512,
        )
    for name in ("unet", "vae"):
        for weight in parts[name].half().to_empty(device="cpu").requires_grad_(False).parameters():
            bound = weight[0].numel() ** -0.5
            weight.uniform_(-bound, bound)
    parts["text_encoder"] = CLIPTextModel(text).half()
    return StableDiffusionImg2ImgPipeline(**parts, requires_safety_checker=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=256, help="in pixels; SD 1.5's own is 512")
    parser.add_argument("--steps", type=int, default=1, help="the steps that run")
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    device, dtype = best_device(), number_type("auto")
    photos = [
        decode(path.read_bytes(), Geometry(size=options.size, resize=options.size)) for path in SAMPLES.glob("*.jpg")
    ]

    def measure(purify: Callable[[Tensor], Tensor]) -> float:
        """The median, after one call to warm up."""
        seconds = []
        for call in range(options.repeats + 1):
            pixels = np.stack([photos[(call + index) % len(photos)] for index in range(options.batch)])
            started = time.perf_counter()
            assert purify(to_images(torch.from_numpy(pixels).to(device))).cpu().isfinite().all()
            seconds.append((time.perf_counter() - started) / options.batch)
        return statistics.median(seconds[1:])

    def theirs(folder: Path, dtype: torch.dtype, guidance: float) -> float:
        pipeline = StableDiffusionImg2ImgPipeline.from_pretrained(folder, torch_dtype=dtype).to(device)
        pipeline.set_progress_bar_config(disable=True)
        steps = round(options.steps / DEFAULT_STRENGTH)  # It runs the last fifth of these.
        settings = {"strength": DEFAULT_STRENGTH, "num_inference_steps": steps, "guidance_scale": guidance}
        return measure(lambda images: pipeline([""] * len(images), images, output_type="pt", **settings).images)

    def ours(folder: Path) -> float:
        sd = StableDiffusion(options.size, checkpoint=folder, steps=options.steps, resolution=options.size).to(device)
        return measure(lambda images: sd(images, sd.fresh_noise(images)))

    with tempfile.TemporaryDirectory() as name:
        random_pipeline().save_pretrained(folder := Path(name))
        print(f"Random weights, {device.type}, {options.size} pixels, batch {options.batch}, steps: {options.steps}\n")
        own = ours(folder)
        print(
            f"| img2img | Seconds an image | Times pixrinse's |\n|---|---|---|\n| pixrinse, {dtype} | {own:.3f} | 1 |"
        )
        peers = [("its defaults", torch.float32, 7.5), ("no guidance", torch.float32, 1), ("no guidance", dtype, 1)]
        for label, precision, guidance in dict.fromkeys(peers):
            seconds = theirs(folder, precision, guidance)
            print(f"| diffusers, {label}, {precision} | {seconds:.3f} | {seconds / own:.2f} |", flush=True)


if __name__ == "__main__":
    main()
