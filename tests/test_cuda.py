"""The GPU engine. These tests run wherever CUDA exists; test_engines.py covers the logic that needs none."""

import json
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch

from pixrinse.models.engines import load_engine
from pixrinse.models.engines.base import Sample
from pixrinse.models.engines.cuda.philox import device_noise
from pixrinse.models.engines.eager import EagerEngine
from pixrinse.models.engines.noise import draw_noise, seed_words
from pixrinse.models.engines.openvino.calibration import calibration_pixels
from pixrinse.models.errors import ServiceError
from pixrinse.models.loading.weightfiles import save_weights
from pixrinse.models.profile import Profile
from pixrinse.models.purifiers.diffusion import Diffusion

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")


@pytest.fixture(scope="module")
def profile(tmp_path_factory):
    """The default profile, and a small diffusion purifier with random weights."""
    folder = shutil.copytree(Profile().folder, tmp_path_factory.mktemp("cuda") / "profile")
    torch.manual_seed(0)
    purifier = Diffusion(224, sigma=0.1, width=16)
    torch.nn.init.normal_(purifier.denoiser.unet.head.weight, std=0.1)
    save_weights(folder / "random.safetensors", purifier.state_dict(), {})
    manifest = json.loads((folder / "profile.json").read_text())
    kept = {name: manifest["purifiers"][name] for name in ("none", "pix2pix", "jpeg", "wiener")}
    random = {"kind": "diffusion", "weights": "random.safetensors", "settings": {"sigma": 0.1, "width": 16}}
    (folder / "profile.json").write_text(
        json.dumps(manifest | {"purifiers": kept | {"diffusion": random}, "certifier": None})
    )
    return Profile(folder)


@pytest.fixture(scope="module")
def samples():
    crops = calibration_pixels(224)
    return [Sample(crops[index % len(crops)], 3**150 * index) for index in range(64)]


@pytest.fixture(scope="module")
def engine(profile, tmp_path_factory):
    return load_engine(profile, tmp_path_factory.mktemp("unused"))


@pytest.fixture(scope="module")
def reference(profile):
    return EagerEngine(profile)


def assert_alike(logits, expected, tolerance=0.05):
    assert np.abs(logits - expected).mean(1).max() < tolerance


@pytest.mark.parametrize("shape", [(0,), (7,), (3, 176, 176)])
def test_the_gpu_draws_the_noise_that_a_cpu_does(shape):
    seeds = [0, 1, 3**150, 2**256 - 1]
    words = torch.from_numpy(np.stack([seed_words(seed) for seed in seeds]).view(np.int64)).cuda()
    expected = np.stack([draw_noise(seed, shape) for seed in seeds])
    np.testing.assert_allclose(device_noise(words, shape).cpu().numpy(), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("purifier", "tolerance"), [("pix2pix", 0.05), ("diffusion", 0.05), ("none", 0.02), ("jpeg", 0.1), ("wiener", 0.02)]
)
def test_it_agrees_with_float32_on_a_cpu(engine, reference, samples, purifier, tolerance):
    batch = [*samples[:2], replace(samples[2], strength=0.5)]
    assert engine.name == "torch fp16 cuda"
    assert_alike(engine.classify(purifier, batch), reference.classify(purifier, batch), tolerance)
    assert np.abs(engine.purify(purifier, batch).astype(int) - reference.purify(purifier, batch)).mean() < 0.5


def test_an_answer_does_not_depend_on_its_batch(engine, samples):
    together = engine.classify("pix2pix", samples * 2 + samples[:3])
    assert together.shape == (131, 1000)
    assert_alike(together[:64], together[64:128])
    assert_alike(together[128:], together[:3])
    assert_alike(engine.classify("pix2pix", samples[5:6]), together[5:6])


def test_votes_are_those_of_separate_draws(engine, samples):
    noisy = replace(samples[0], strength=5, draws=128)
    [votes] = engine.vote("diffusion", [noisy])
    draws = [replace(noisy, seed=noisy.seed + draw) for draw in range(128)]
    logits = engine.classify("diffusion", draws)
    assert np.array_equal(votes, logits.argmax(1))
    assert len(np.unique(logits, axis=0)) == 128


def test_graphs_are_captured_while_an_attack_runs(profile, engine, samples, tmp_path):
    expected, fresh, stop = engine.classify("pix2pix", samples[:16]), load_engine(profile, tmp_path), threading.Event()

    def attack():
        layer = torch.nn.Conv2d(3, 8, 3).cuda()
        while not stop.wait(0.001):
            images = torch.randn(4, 3, 64, 64, device="cuda", requires_grad=True)
            assert torch.autograd.grad(layer(images).square().sum(), images)[0].isfinite().all()

    with ThreadPoolExecutor(5) as pool:
        attacking = pool.submit(attack)
        try:
            for logits in pool.map(lambda count: fresh.classify("pix2pix", samples[:count]), [1, 2, 3, 7, 16] * 8):
                assert_alike(logits, expected[: len(logits)])
        finally:
            stop.set()
        attacking.result()


def test_a_batch_that_does_not_fit_in_memory_is_split(profile, engine, samples, tmp_path, caplog):
    expected, fresh = engine.classify("none", samples[:4]), load_engine(profile, tmp_path)
    fresh.classify("none", samples[:1])
    torch.cuda.empty_cache()
    total = torch.cuda.get_device_properties().total_memory
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 400e6) / total)
    try:
        logits = fresh.classify("none", samples * 2)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert "Out of GPU memory" in caplog.text
    assert len(logits) == 128
    assert_alike(logits[64:68], expected)


def test_nan_is_an_error_that_spares_the_next_batch(engine, samples):
    for operation in (engine.classify, engine.purify):
        with pytest.raises(ServiceError, match="NaN"):
            operation("pix2pix", [samples[0], replace(samples[1], strength=float("nan"))])
        assert len(operation("pix2pix", samples[:2])) == 2


def test_a_fault_on_the_device_is_fatal():
    program = """
import numpy as np, torch
from pixrinse.models.engines.base import Sample
from pixrinse.models.engines.cuda.engine import CudaEngine
from pixrinse.models.profile import Profile

engine = CudaEngine(Profile())
engine.defences["jpeg"].purifier.forward = lambda images, _: images[torch.tensor([9], device="cuda")]
engine.classify("jpeg", [Sample(np.zeros((224, 224, 3), np.uint8), 0)])
"""
    assert "DeviceError" in subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
