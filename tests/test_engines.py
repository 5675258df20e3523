"""The engines' logic that needs no GPU and no server."""

import ctypes
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from torch.fx.experimental.optimization import fuse as fold_batch_norms

from pixrinse.models.engines.cuda import batches
from pixrinse.models.engines.cuda.batches import BUCKETS, Splitter, bucket, gather
from pixrinse.models.engines.cuda.fusion import ConvRelu, fuse, fuse_purifier
from pixrinse.models.engines.cuda.philox import SOURCE
from pixrinse.models.engines.lazy import Lazy
from pixrinse.models.engines.noise import draw_noise, seed_words
from pixrinse.models.errors import ServiceError
from pixrinse.models.purifiers.diffusion import Diffusion

INTRINSICS = """
#include <math.h>
#include <string.h>
unsigned long long __umul64hi(unsigned long long a, unsigned long long b) { return (unsigned __int128)a * b >> 64; }
unsigned __float_as_uint(float value) { unsigned bits; memcpy(&bits, &value, 4); return bits; }
"""
FILL = """
extern "C" void fill(long long *s, long long *pairs, int count) {
    for (long long i = 0; i < count; i++) pairs[i] = philox_normals(s[0], s[1], s[2], s[3], i);
}
"""


def test_the_noise_is_standard_normal_and_independent():
    noise = np.stack([draw_noise(2**255 + seed, (200_000,)) for seed in range(5)]).astype(float)
    assert stats.kstest(noise.ravel(), "norm").pvalue > 0.01
    assert 40 < (np.abs(noise) > 4).sum() < 90  # 63 are expected.
    views = np.concatenate([noise[:, ::2], noise[:, 1::2], noise[:, ::2] ** 2, noise[:, 1::2] ** 2])
    assert np.abs(np.corrcoef(views) - np.eye(20)).max() < 0.015


def test_every_bit_of_the_seed_matters():
    assert len({draw_noise(seed, (3,)).tobytes() for seed in [0, *(1 << bit for bit in range(256))]}) == 257


@pytest.mark.skipif(not shutil.which("g++"), reason="needs a C++ compiler")
def test_the_gpus_kernel_draws_the_same_noise(tmp_path):
    command = ["g++", "-shared", "-fPIC", "-x", "c++", "-", "-o", tmp_path / "kernel.so"]
    subprocess.run(command, input=INTRINSICS + SOURCE + FILL, text=True, check=True)
    for seed in (0, 3**150, 2**256 - 1):
        noise = np.empty(10_000, np.float32)
        ctypes.CDLL(tmp_path / "kernel.so").fill(seed_words(seed).ctypes, noise.ctypes, 5_000)
        np.testing.assert_allclose(noise, draw_noise(seed, noise.shape), atol=1e-5)


@torch.no_grad()
def test_fusing_leaves_a_resnet_unchanged():
    torch.manual_seed(0)
    network = timm.create_model("resnet14t", channels=(8, 8, 16, 16), zero_init_last=False).eval()
    for name, bias in network.named_parameters():
        if name.endswith("bias"):
            bias.normal_()
    images = torch.rand(2, 3, 32, 32)
    fused = fuse(fold_batch_norms(network))
    assert sum(isinstance(module, ConvRelu) for module in fused.modules()) == 15
    torch.testing.assert_close(fused(images), network(images))


@torch.no_grad()
def test_a_narrowed_purifier_keeps_its_spectra_in_float32():
    torch.manual_seed(0)
    purifier, images, noise = Diffusion(20, sigma=0.25, width=8).eval(), *torch.rand(2, 2, 3, 20, 20)
    torch.nn.init.normal_(purifier.denoiser.unet.head.weight)
    expected = purifier(images, noise)
    fuse_purifier(purifier, torch.float16)
    assert {weight.dtype for weight in purifier.parameters()} == {torch.float16}
    assert {constant.dtype for constant in purifier.buffers()} == {torch.float32}
    torch.testing.assert_close(purifier(images, noise), expected, atol=2e-3, rtol=0)


@given(st.integers(1, 128))
def test_gathering_keeps_the_order(count):
    images, out = np.arange(count * 3).reshape(count, 3), np.zeros((count, 3), int)
    with ThreadPoolExecutor(2) as helpers:
        gather(list(images), out, helpers)
    assert np.array_equal(out, images)


def fitting(capacity, sizes):
    def run(batch):
        sizes.append(len(batch))
        if bucket(len(batch)) > capacity:
            raise torch.OutOfMemoryError
        return np.array(batch)

    return run


@given(st.integers(1, 400), st.integers(1, 200))
def test_splitting_answers_every_sample_in_order(count, capacity):
    sizes = []
    assert Splitter()(fitting(capacity, sizes), range(count)).tolist() == list(range(count))
    assert sum(bucket(size) > capacity for size in sizes) <= 7


def test_a_shortage_of_memory_is_remembered_for_a_while(monkeypatch):
    split, sizes = Splitter(), []
    split(fitting(40, []), range(128))
    split(fitting(40, sizes), range(64))
    assert sizes == [32, 32]
    monkeypatch.setattr(batches, "SHORTAGE_S", 0)
    with pytest.raises(ServiceError, match="memory"):
        split(fitting(0, []), range(2))
    split(fitting(1000, sizes), range(128))
    assert sizes[2:] == [BUCKETS[-1]]


def test_a_value_loads_once_and_a_failure_is_tried_again():
    calls = []

    def make(name):
        calls.append(name)
        return [1 / (len(calls) - 1)]

    values = Lazy(make)
    with pytest.raises(ZeroDivisionError):
        values["a"]
    with ThreadPoolExecutor(4) as pool:
        assert len(set(map(id, pool.map(values.__getitem__, "aaaa")))) == 1
    assert calls == ["a", "a"]
