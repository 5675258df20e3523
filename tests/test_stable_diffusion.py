"""`sd` and DDPM checkpoints beside diffusers' own code, on tiny networks of the real classes."""

import json
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from diffusers import (
    DDIMScheduler,
    DDPMPipeline,
    DDPMScheduler,
    EulerDiscreteScheduler,
    LCMScheduler,
    UNet2DModel,
)
from huggingface_hub import constants
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file

from pixrinse.models.errors import CallerError, ServiceError, SetupError
from pixrinse.models.loading import pretrained
from pixrinse.models.profile import Profile
from pixrinse.models.purifiers import load_purifier
from pixrinse.models.purifiers.diffusion import Diffusion
from pixrinse.models.purifiers.sd import StableDiffusion
from pixrinse.models.training.layout import new_pipeline

SIZE = 16
IMAGES = torch.rand(3, 3, SIZE, SIZE, generator=torch.Generator().manual_seed(0))
UNET = f"unet/{pretrained.WEIGHTS}"


def tiny_pipeline(**unet_options):
    torch.manual_seed(0)
    pipeline = new_pipeline(SIZE, 8, **unet_options)
    pipeline.vae.register_to_config(scaling_factor=0.18215)
    pipeline.set_progress_bar_config(disable=True)
    return pipeline


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sd")
    tiny_pipeline().save_pretrained(folder)
    return folder


@pytest.fixture
def copy(folder, tmp_path):
    return shutil.copytree(folder, tmp_path / "model")


@pytest.fixture(scope="module")
def sd(folder):
    return StableDiffusion(SIZE, checkpoint=folder, steps=2, precision="fp32")


def noise_for(purifier, seed=1):
    """As diffusers draws it: the encoder's for the whole batch, then the diffusion's."""
    generator = torch.Generator().manual_seed(seed)
    return torch.stack([torch.randn(3, *purifier.noise_shape[1:], generator=generator) for _ in range(2)], 1)


def load(folder, kind="sd", **settings):
    """Through a profile in `folder`."""
    manifest = Profile().manifest.model_dump() | {"default_purifier": "none", "input": {"size": SIZE, "resize": SIZE}}
    manifest["purifiers"] = {"none": {"kind": "none"}, "it": {"kind": kind, "settings": settings}}
    (folder / "profile.json").write_text(json.dumps(manifest))
    (folder / manifest["labels"]).write_text("one\ntwo")
    return load_purifier(Profile(folder), "it")


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("scheduler", "options", "strength", "their_steps"),
    [
        (DDIMScheduler, {"prediction_type": "epsilon"}, 0.2, 5),
        (DDIMScheduler, {"prediction_type": "epsilon"}, 0.3, 10),
        (DDIMScheduler, {"prediction_type": "v_prediction"}, 0.1, 10),
        (DDIMScheduler, {"prediction_type": "v_prediction"}, 0.5, 8),
        (DDIMScheduler, {"prediction_type": "sample"}, 0.5, 4),
        (DDIMScheduler, {"prediction_type": "v_prediction", "rescale_betas_zero_snr": True}, 1.0, 2),
        (EulerDiscreteScheduler, {"prediction_type": "epsilon"}, 0.25, 4),  # As in SD-Turbo.
        (EulerDiscreteScheduler, {"prediction_type": "epsilon"}, 0.5, 4),
        (LCMScheduler, {"prediction_type": "epsilon"}, 0.2, 5),
    ],
)
def test_it_matches_the_img2img_pipeline(tmp_path, scheduler, options, strength, their_steps):
    pipeline = tiny_pipeline(time_cond_proj_dim=8 if scheduler is LCMScheduler else None)
    pipeline.scheduler = scheduler.from_config(dict(pipeline.scheduler.config) | options | {"_use_default_values": []})
    pipeline.save_pretrained(tmp_path)
    ours = StableDiffusion(
        SIZE, checkpoint=tmp_path, strength=strength, steps=int(strength * their_steps), precision="fp32"
    )
    theirs = pipeline(
        [""] * 3,
        IMAGES,
        strength=strength,
        num_inference_steps=their_steps,
        guidance_scale=1 if scheduler is LCMScheduler else 7.5,
        generator=torch.Generator().manual_seed(1),
        output_type="pt",
    ).images
    assert (ours(IMAGES, noise_for(ours)) - theirs).abs().max() < 2e-4
    assert (ours(IMAGES, noise_for(ours, 2)) - theirs).abs().max() > 0.05


@settings(max_examples=5)
@given(st.lists(st.floats(1e-6, 1), min_size=3, max_size=3))
def test_an_image_depends_only_on_its_own_noise_and_strength(sd, strengths):
    arguments = IMAGES, noise_for(sd), torch.tensor(strengths)
    with ThreadPoolExecutor(3) as threads:
        alone = torch.cat(list(threads.map(sd.at_strength, *(values.split(1) for values in arguments))))
    assert (sd.at_strength(*arguments) - alone).abs().max() < 1e-4


def test_a_large_batch_goes_in_parts(sd, monkeypatch):
    whole = sd(IMAGES, noise_for(sd))
    monkeypatch.setattr("pixrinse.models.purifiers.sd.CPU_PIXELS", 2 * SIZE**2)
    assert (sd(IMAGES, noise_for(sd)) - whole).abs().max() < 1e-4


def test_the_gradient_is_exact_and_checkpointed(folder):
    sd = StableDiffusion(SIZE, checkpoint=folder, steps=2, precision="fp32")

    def loss(images):
        return sd(images, noise_for(sd)).double().square().sum()

    def gradient_and_memory():
        images, saved = IMAGES.clone().requires_grad_(), []
        with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t.numel()) or t, lambda t: t):
            value = loss(images)
        return torch.autograd.grad(value, images)[0], sum(saved)

    gradient, memory = gradient_and_memory()
    step = 0.01 * gradient / gradient.norm()
    assert torch.isclose((loss(IMAGES + step) - loss(IMAGES - step)).float() / 0.02, gradient.norm(), rtol=0.02)
    sd.autoencoder.vae.disable_gradient_checkpointing()
    sd.scheduled.unet.disable_gradient_checkpointing()
    plain_gradient, plain_memory = gradient_and_memory()
    assert torch.allclose(gradient, plain_gradient, atol=1e-5)
    assert memory < plain_memory / 2


def test_a_timestep_is_a_strength(folder):
    sd = StableDiffusion(SIZE, checkpoint=folder, timestep=149, steps=3)
    assert sd.strength == 0.15
    assert torch.equal(torch.cat(sd.sigmas(torch.tensor([sd.strength]))), sd.scheduled.sigmas[[149, 99, 49]])


@pytest.mark.parametrize("strength", [0, -0.1, 1.01, float("nan")])
def test_a_bad_strength_is_refused(sd, strength):
    with pytest.raises(CallerError, match="above 0 and at most 1"):
        sd.at_strength(IMAGES, noise_for(sd), torch.tensor([0.2, strength, 0.2]))


def test_it_works_at_a_resolution_of_its_own(folder):
    sd = StableDiffusion(SIZE - 1, checkpoint=folder, resolution=28)
    assert sd.noise_shape == (2, 4, 7, 7)
    assert sd(IMAGES[..., 1:, 1:], noise_for(sd)).shape == (3, 3, SIZE - 1, SIZE - 1)


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_no_black_or_overflowed_image_comes_out(folder, precision):
    sd = StableDiffusion(SIZE, checkpoint=folder, precision=precision)
    reference = StableDiffusion(SIZE, checkpoint=folder, precision="fp32")(IMAGES, noise_for(sd))
    assert (sd(IMAGES, noise_for(sd)) - reference).abs().mean() < 0.02
    for bias, message in [(torch.nan, "NaN"), (torch.inf, "NaN"), (-torch.inf, "NaN"), (-100, "black")]:
        sd.autoencoder.vae.decoder.conv_out.bias.fill_(bias)
        with pytest.raises(ServiceError, match=message):
            sd(IMAGES, noise_for(sd))
    assert sd(torch.zeros_like(IMAGES), noise_for(sd)).max() == 0  # A black upload is no failure.


def test_a_folder_is_found_from_the_profile_and_not_from_the_working_directory(copy, monkeypatch):
    (elsewhere := copy.parent / "elsewhere").mkdir()
    monkeypatch.chdir(copy.parent)
    with pytest.raises(SetupError, match="neither a folder nor a hub id"):
        load(elsewhere, checkpoint="model")
    assert load(elsewhere, checkpoint="../model").size == load(elsewhere, checkpoint=str(copy)).size == SIZE


def test_a_cached_hub_id_needs_no_network(folder, tmp_path, monkeypatch):
    repository = tmp_path / "models--someone--tiny"
    shutil.copytree(folder, repository / "snapshots" / ("0" * 40))
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("0" * 40)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    attempts = []
    monkeypatch.setattr(socket, "getaddrinfo", lambda *address, **_: attempts.append(address) or [])
    assert load(tmp_path, checkpoint="someone/tiny").size == SIZE
    assert attempts == []

    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(SetupError, match=r"someone/other .* could not be downloaded"):
        load(tmp_path, checkpoint="someone/other")


@pytest.mark.parametrize("fit", [True, False])
def test_weights_are_downloaded_only_once_the_configuration_has_passed(copy, tmp_path, monkeypatch, fit):
    def download(repository, allow_patterns, local_files_only=False):
        for name in [] if local_files_only else allow_patterns:
            if (copy / name).exists():
                (snapshot / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(copy / name, snapshot / name)
        return snapshot

    snapshot = tmp_path / "snapshot"
    monkeypatch.setattr(pretrained, "snapshot_download", download)
    edit(copy / "unet/config.json", addition_embed_type=None if fit else "text_time")
    with nullcontext() if fit else pytest.raises(SetupError, match="SDXL"):
        load(tmp_path, checkpoint="someone/tiny")
    assert any(snapshot.rglob("*.safetensors")) == fit


@pytest.mark.parametrize(
    ("version", "stated", "used"),
    [("0.2.2", 32, 64), ("0.8.0", 96, 96), ("0.9.0.dev0", 32, 32), ("0.10.2", 32, 32), ("0.44.0", None, 64)],
)
def test_the_wrong_size_in_an_old_checkpoint_is_corrected(copy, version, stated, used):
    edit(copy / "unet/config.json", _diffusers_version=version, sample_size=stated)
    assert StableDiffusion(SIZE, checkpoint=copy).noise_shape == (2, 4, used, used)


def test_half_precision_files_and_an_older_tokenizer_load(sd, tmp_path):
    tiny_pipeline().save_pretrained(tmp_path, variant="fp16")
    (tmp_path / "tokenizer/tokenizer.json").unlink()
    (tmp_path / "tokenizer/vocab.json").write_text('{"<|startoftext|>": 0, "<|endoftext|>": 1}')
    (tmp_path / "tokenizer/merges.txt").write_text("#version: 0.2\n")
    (tmp_path / "tokenizer/special_tokens_map.json").write_text('{"pad_token": "<|endoftext|>"}')
    other = StableDiffusion(SIZE, checkpoint=tmp_path, steps=2, precision="fp32")
    assert torch.allclose(other(IMAGES, noise_for(sd)), sd(IMAGES, noise_for(sd)), atol=1e-5)


def drop_a_weight(folder):
    weights = load_file(folder / UNET)
    save_file({name: value.clone() for name, value in weights.items() if name != "conv_in.bias"}, folder / UNET)


@pytest.mark.parametrize(
    ("damage", "settings", "message"),
    [
        (lambda f: (f / UNET).rename((f / UNET).with_suffix(".bin")), {}, "lacks unet/.*pickles"),
        (lambda f: (f / UNET).write_bytes((f / UNET).read_bytes()[:5000]), {}, "Cannot load .*unet"),
        (lambda f: (f / "tokenizer/tokenizer.json").unlink(), {}, "lacks tokenizer/tokenizer.json"),
        (lambda f: (f / "vae/config.json").write_text("{"), {}, "Cannot load .*vae"),
        (drop_a_weight, {}, "lacks conv_in.bias"),
        (lambda f: edit(f / "unet/config.json", addition_embed_type="text_time"), {}, "SDXL"),
        (lambda f: edit(f / "unet/config.json", in_channels=9), {}, "inpainting"),
        (lambda f: edit(f / "scheduler/scheduler_config.json", prediction_type="flow"), {}, "prediction_type"),
        (str, {"checkpoint": f"model/{UNET}"}, "is a folder as"),
        (str, {"strength": 0}, "strength: Input should be greater than 0"),
        (str, {"strength": 0.2, "timestep": 100}, "not both"),
        (str, {"timestep": 1000}, "under 1000"),
        (str, {"resolution": 18}, "multiple of 4"),
        (str, {"kind": "diffusion", "sigma": 0.25}, "latent model"),
        (str, {"kind": "diffusion", "sigma": 0.25, "width": 8}, "either width"),
    ],
)
def test_a_faulty_checkpoint_or_setting_gets_a_clear_error(copy, damage, settings, message):
    damage(copy)
    with pytest.raises(SetupError, match=message):
        load(copy.parent, **{"checkpoint": "model"} | settings)


def test_too_little_memory_gets_a_clear_error(copy, monkeypatch):
    (limit := copy / "memory.max").write_text("1000000\n")
    monkeypatch.setattr(pretrained, "CONTAINER_LIMIT", limit)
    with pytest.raises(SetupError, match=r"GB of memory, and 0\.0 GB is free"):
        load(copy.parent, checkpoint="model")


@pytest.mark.parametrize(("channels", "prediction"), [(3, "epsilon"), (3, "v_prediction"), (1, "epsilon")])
def test_a_ddpm_checkpoint_matches_its_scheduler(tmp_path, channels, prediction):
    torch.manual_seed(0)
    blocks = {"down_block_types": ["DownBlock2D"] * 2, "up_block_types": ["UpBlock2D"] * 2}
    unet = UNet2DModel(SIZE, channels, channels, block_out_channels=[8, 16], norm_num_groups=8, **blocks)
    scheduler = DDPMScheduler(prediction_type=prediction)
    DDPMPipeline(unet, scheduler).save_pretrained(tmp_path / "ddpm")
    timestep, noise = torch.tensor(140), torch.randn_like(IMAGES)
    images, their_noise = IMAGES, noise
    sigma = float((1 / scheduler.alphas_cumprod[timestep] - 1).sqrt() / 2)
    if channels == 1:  # The mean of three channels holds less noise than each.
        images, their_noise, sigma = IMAGES.mean(1, keepdim=True), noise.sum(1, keepdim=True) / 3**0.5, sigma * 3**0.5
    noisy = scheduler.add_noise(2 * images - 1, their_noise, timestep)
    theirs = scheduler.step(unet(noisy, timestep).sample, timestep, noisy).pred_original_sample / 2 + 0.5
    ours = load(tmp_path, "diffusion", checkpoint="ddpm", sigma=sigma, precision="fp32")
    assert not ours.tunable
    assert (ours(IMAGES, noise) - theirs).abs().max() < 1e-4
    assert ours.denoiser(IMAGES[..., 1:, 1:], torch.full((3, 1, 1, 1), sigma)).shape == (3, 3, SIZE - 1, SIZE - 1)


def test_the_real_cifar_ddpm_removes_noise(data):
    images = torch.from_numpy(np.load(data / "cifar10-test.npz")["images"][:4]).permute(0, 3, 1, 2) / 255
    purifier = Diffusion(32, sigma=0.25, checkpoint="google/ddpm-cifar10-32")
    noise = torch.randn(images.shape, generator=torch.Generator().manual_seed(0))
    assert (purifier(images, noise) - images).square().mean().sqrt() < 0.08
