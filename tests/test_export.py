"""Exports to OpenVINO, of small profiles."""

import json
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file

from pixrinse.models.engines import choose_engine
from pixrinse.models.engines.base import Sample
from pixrinse.models.engines.eager import EagerEngine
from pixrinse.models.engines.openvino import engine as openvino_engine
from pixrinse.models.engines.openvino import quantise
from pixrinse.models.engines.openvino.cache import read_index
from pixrinse.models.engines.openvino.export import Exporter, to_graph
from pixrinse.models.errors import SetupError
from pixrinse.models.geometry import Geometry
from pixrinse.models.images import decode
from pixrinse.models.loading.weightfiles import save_weights
from pixrinse.models.profile import Profile
from pixrinse.models.purifiers.diffusion import Diffusion
from pixrinse.models.system import hardware
from pixrinse.models.system.hardware import cpu_precision

from pictures import save

SIZE = 28
LOOKS = {"size": 32, "luma_noise": 0.05, "chroma_noise": 0.05, "mirror": True, "width": 0}
PURIFIERS = {
    "none": {"kind": "none"},
    "weak": {"kind": "diffusion", "weights": "denoiser", "settings": {"sigma": 0.25, "width": 8}},
    "strong": {"kind": "diffusion", "weights": "denoiser", "settings": {"sigma": 0.5, "width": 8}},
    "twice": {"kind": "diffusion", "weights": "denoiser", "settings": {"sigma": 0.25, "width": 8, "steps": 2}},
    "unsure": {"kind": "pix2pix", "settings": LOOKS | {"first_look": {"size": 24, "margin": 100}}},
    "jpeg": {"kind": "jpeg", "settings": {"quality": 50}},
    "absent": {"kind": "sd", "settings": {"checkpoint": "."}},
}


@pytest.fixture(scope="module")
def profile(tmp_path_factory):
    folder = tmp_path_factory.mktemp("profile")
    torch.manual_seed(0)
    save_file(timm.create_model("test_resnet", num_classes=10).state_dict(), folder / "classifier.safetensors")
    purifier = Diffusion(SIZE, sigma=1, width=8)
    torch.nn.init.normal_(purifier.denoiser.unet.head.weight)
    save_weights(folder / "denoiser", purifier.state_dict(), {})
    (folder / "labels.txt").write_text("\n".join("abcdefghij"))
    manifest = {
        "format_version": 1,
        "classifier": "test_resnet",
        "classifier_weights": "classifier.safetensors",
        "labels": "labels.txt",
        "input": {"size": SIZE, "resize": SIZE},
        "purifiers": PURIFIERS,
        "default_purifier": "weak",
    }
    (folder / "profile.json").write_text(json.dumps(manifest))
    save_weights(folder / "adapter", {"fc.bias": torch.arange(10.0)}, {"classifier": Profile(folder).classifier_id})
    adapted = {"adapted": PURIFIERS["jpeg"] | {"classifier_weights": "adapter"}}
    (folder / "profile.json").write_text(json.dumps(manifest | {"purifiers": PURIFIERS | adapted}))
    return Profile(folder)


@pytest.fixture(scope="module")
def graphs(profile, tmp_path_factory):
    folder = tmp_path_factory.mktemp("engines") / "graphs"
    for share in range(2):
        Exporter(profile, folder, quantise=cpu_precision() == "int8").run(share, shares=2)
    return folder


@pytest.fixture(scope="module")
def engine(profile, graphs):
    with pytest.MonkeyPatch.context() as patch:  # A child process would spend longer on its imports.
        patch.setattr(openvino_engine, "exported", lambda *_, **__: graphs)
        return openvino_engine.OpenVinoEngine(profile, graphs, cpu_precision(), threads=2)


@pytest.fixture(scope="module")
def reference(profile):
    return EagerEngine(profile)


@pytest.fixture(scope="module")
def samples():
    """Smooth random pictures, which share nothing with the photos that calibrate the export."""
    coarse = np.random.default_rng(0).integers(40, 216, (4, 5, 5, 3), np.uint8)
    return [Sample(decode(save(pixels), Geometry(size=SIZE, resize=SIZE)), seed) for seed, pixels in enumerate(coarse)]


@pytest.mark.parametrize("strength", [None, 0.2, 2])
@pytest.mark.parametrize("name", ["none", "weak", "strong", "twice", "unsure", "jpeg", "adapted"])
def test_an_export_agrees_with_torch(engine, reference, samples, name, strength):
    batch = [replace(sample, strength=strength) for sample in samples]
    assert np.abs(engine.purify(name, batch).astype(int) - reference.purify(name, batch)).mean() < 2
    expected = reference.classify(name, batch)
    assert np.abs(engine.classify(name, batch) - expected).mean() < 0.1 * expected.std()


def test_noise_levels_share_their_graphs(graphs):
    index = read_index(graphs)
    assert index["strong"] == index["weak"] | {"scale": 2}
    assert index["jpeg"]["classifier"] == index["none"]["classifier"] != index["adapted"]["classifier"]
    assert ("FakeQuantize" in (graphs / index["weak"]["purifier"]).read_text()) == (cpu_precision() == "int8")


def test_diffusion_sees_only_the_sum_of_image_and_noise(engine, samples):
    """A certificate rests on this. Rounding the image or the noise before they are added would break it."""
    rng, strength = np.random.default_rng(0), np.ones(1, np.float32)
    pixels, noise = samples[0].pixels[None], rng.standard_normal((1, 3, SIZE, SIZE), np.float32)
    other = rng.integers(256, size=pixels.shape, dtype=np.uint8)
    making_up = noise + (pixels.astype(np.float32) - other).transpose(0, 3, 1, 2) / 255 / 0.25
    outputs = [engine._purify("weak", *pair, strength) for pair in [(pixels, noise), (other, making_up)]]
    assert np.median(np.abs(np.subtract(*outputs))) < 1e-5


def test_a_lone_image_gets_the_answer_that_it_would_in_a_batch(engine, samples):
    alone = np.concatenate([engine.classify("weak", [sample]) for sample in samples])
    assert np.array_equal(alone, engine.classify("weak", samples))


def test_a_checkpoint_is_not_opened_before_its_first_use(engine):
    with pytest.raises(SetupError):
        engine.traits("absent")


def test_a_classifier_that_int8_would_ruin_stays_in_float():
    layer = torch.nn.Conv2d(3, 8, 1, bias=False).requires_grad_(False)
    layer.weight[:, 0] = 0  # The first channel takes all of the input's range, and means nothing.
    images = np.random.default_rng(0).random((8, 1, 3, 2, 2), np.float32) * np.float32([1e4, 1, 1])[:, None, None]
    network = torch.nn.Sequential(layer, torch.nn.Flatten())
    graph = to_graph(network, [images[0]])
    assert quantise.quantise_classifier(graph, list(images), list(images)) is None


@pytest.mark.parametrize(("activation", "largest"), [(torch.nn.ReLU(), 127), (torch.nn.Tanh(), 64)])
def test_without_vnni_only_weights_that_read_a_relu_keep_8_bits(monkeypatch, activation, largest):
    monkeypatch.setattr(quantise, "has_vnni", lambda: False)
    network = torch.nn.Sequential(torch.nn.Conv2d(3, 16, 1), activation, torch.nn.Conv2d(16, 10, 4), torch.nn.Flatten())
    images = list(np.random.default_rng(0).random((20, 1, 3, 4, 4), np.float32))
    rounded = quantise.quantise_classifier(to_graph(network, images[:1]), images[:16], images[16:])
    constants = [node.get_data() for node in rounded.get_ordered_ops() if node.get_type_name() == "Constant"]
    first, second = (np.abs(values.astype(int)).max() for values in constants if values.dtype == np.int8)
    assert first <= 64 and second == pytest.approx(largest, abs=1)


def test_without_vnni_a_transformer_stays_in_float(monkeypatch):
    monkeypatch.setattr(quantise, "has_vnni", lambda: False)
    network = timm.create_model("test_vit", img_size=32).eval()
    graph = to_graph(network, [np.zeros((1, 3, 32, 32), np.float32)])
    assert quantise.quantise_classifier(graph, [], []) is None


def test_the_precision_follows_the_processor(profile, monkeypatch):
    assert choose_engine("openvino", "auto", profile) == ("openvino", "fp32")  # For its small input.
    monkeypatch.setattr(hardware, "__cpu_features__", {"AVX2": True, "AVX512VNNI": True})
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "avx512_core_vnni")
    assert (choose_engine("openvino"), hardware.has_vnni()) == (("openvino", "int8"), True)
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "avx2")
    assert (choose_engine("openvino"), hardware.has_vnni()) == (("openvino", "int8"), False)
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "avx")
    assert choose_engine("openvino") == ("openvino", "fp32")
    for precision in ("int8", "bf16"):
        with pytest.raises(SetupError, match=f"{precision} needs"):
            choose_engine("openvino", precision)


@pytest.mark.skipif(torch.cuda.is_available(), reason="The GPU works.")
def test_a_worker_that_cannot_use_the_gpu_that_it_was_given_stops(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    with pytest.raises(SetupError, match="given a GPU"):
        choose_engine()
    assert choose_engine("openvino")[0] == "openvino"
