"""`pixrinse init` on files of weights, as trainers save them."""

import argparse
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from own_models import IMAGES, NORMALISE, assert_matches, init, settled, small_network
from safetensors.torch import save_file
from torch import nn
from torchvision import transforms

from pixrinse.models.errors import SetupError
from pixrinse.models.loading.classifiers import load_classifier
from pixrinse.models.loading.hub import stock_weights

from pictures import zipped


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class AttributeDict(dict):
    """As Lightning keeps its hyperparameters."""


class Payload:
    def __reduce__(self):
        return open, ("ran", "w")


def under(prefix, state):
    return {prefix + name: tensor for name, tensor in state.items()}


STATISTICS = {
    "mean": torch.tensor(NORMALISE.mean).view(1, 3, 1, 1),
    "std": torch.tensor(NORMALISE.std).view(1, 3, 1, 1),
}
EXTRAS = {
    "hyper_parameters": AttributeDict(root=Path("data"), rate=np.float64(0.1), weights=np.ones(3)),
    "args": argparse.Namespace(epochs=3),
    "callbacks": {"best": torch.tensor(0.5), "payload": Payload()},
    "optimizer_states": [{"state": {0: {"exp_avg": torch.ones(3, 3)}}}],
}
LAYOUTS = {
    "lightning": lambda good, _: (
        {"state_dict": under("model._orig_mod.", good) | {"criterion.weight": torch.ones(3)}} | EXTRAS
    ),
    "parallel": lambda good, _: {"model": under("module._orig_mod.", good)},
    "timm ema": lambda good, stale: {"state_dict": stale, "state_dict_ema": under("module.", good)},
    "torchvision ema": lambda good, stale: {
        "model": stale,
        "model_ema": under("module.", good) | {"n_averaged": torch.tensor(9)},
    },
    "ema inside": lambda good, stale: {"state_dict": under("net.", stale) | under("ema.module.", good)},
    "robustbench": lambda good, _: under("normalize.", STATISTICS) | under("model.", good),
    "salman": lambda good, _: {
        "model": under("module.normalizer.new_", STATISTICS)
        | under("module.attacker.model.", good)
        | under("module.attacker.normalize.new_", STATISTICS)
        | under("module.model.", good)
    },
}


def weights(name="test_resnet", **options):
    return settled(timm.create_model(name, **{"num_classes": 3} | options), channels=options.get("in_chans", 3))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_checkpoints_as_trainers_save_them(tmp_path, monkeypatch, layout):
    monkeypatch.chdir(tmp_path)
    network = weights()
    torch.save(LAYOUTS[layout](network.state_dict(), weights().state_dict()), "model.ckpt")
    profile, _ = init("model.ckpt", "out", architecture="test_resnet")
    normalised = NORMALISE(IMAGES) if layout in ("robustbench", "salman") else 2 * IMAGES - 1
    torch.testing.assert_close(load_classifier(profile)(IMAGES), network(normalised), atol=1e-4, rtol=0)
    assert stock_weights(profile).suffix == ".safetensors" and not Path("ran").exists()


def test_a_checkpoint_with_two_networks_needs_a_choice(tmp_path):
    student, path = weights(), tmp_path / "model.pt"
    torch.save(under("teacher.", weights().state_dict()) | under("student.", student.state_dict()), path)
    with pytest.raises(SetupError, match="'teacher', 'student' with --key"):
        init(path, tmp_path / "out", architecture="test_resnet")
    profile, _ = init(path, tmp_path / "out", architecture="test_resnet", key="student")
    torch.testing.assert_close(load_classifier(profile)(IMAGES), student(2 * IMAGES - 1))


def test_one_channel_and_one_output(tmp_path):
    network = weights(in_chans=1, num_classes=1)
    save_file(network.state_dict(), tmp_path / "model.safetensors")
    overrides = {"size": 28, "fit": "squash", "mean": (0.13,), "std": (0.31,)}
    profile, _ = init(tmp_path / "model.safetensors", tmp_path / "out", overrides, architecture="timm/test_resnet")
    steps = [
        transforms.Grayscale(),
        transforms.Resize((28, 28)),
        transforms.ToTensor(),
        transforms.Normalize(0.13, 0.31),
    ]
    assert_matches(
        profile, lambda photo: nn.functional.pad(network(transforms.Compose(steps)(photo)[None]), (1, 0)), 0.1
    )
    assert profile.manifest.purifiers["pix2pix"].settings["mirror"] is False  # These may be digits.


@pytest.mark.parametrize(
    ("write", "architecture", "advice"),
    [
        (lambda path: torch.save(weights(), path), "test_resnet", "whole pickled model.*state_dict"),
        (lambda path: torch.save({"model": small_network()}, path), None, "whole pickled model"),
        (lambda path: path.write_bytes(zipped({"model/constants.pkl": b""})), None, "TorchScript.*onnx.export"),
        (lambda path: path.write_bytes(b"\x89HDF\r\n\x1a\n"), None, "Keras"),
        (lambda path: path.write_bytes(b""), None, "damaged"),
        (lambda path: torch.save({"epoch": 1}, path), None, "no state dict"),
        (lambda path: torch.save(weights().state_dict(), path), None, "Give --architecture"),
        (lambda path: torch.save(weights().state_dict(), path), "resnet_18", "Similar names: resnet18"),
        (lambda path: torch.save(weights().state_dict(), path), "test_vit", "does not fit"),
        (lambda path: torch.save(weights().state_dict(), path), "absent.module:Net", "Cannot import"),
        (lambda path: torch.save(weights(layers=(1, 2, 1, 1)).state_dict(), path), "test_resnet", "has no layer2.1"),
        (
            lambda path: torch.save(under("body.", weights().state_dict()) | {"head.weight": torch.ones(2, 3)}, path),
            "test_resnet",
            "has no head.weight",
        ),
        (lambda path: None, "test_resnet", "no file or folder"),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_what_cannot_be_read_gets_advice(tmp_path, write, architecture, advice):
    write(tmp_path / "model.pt")
    with pytest.raises(SetupError, match=advice):
        init(tmp_path / "model.pt", tmp_path / "out", architecture=architecture)
    assert not (tmp_path / "out").exists()
