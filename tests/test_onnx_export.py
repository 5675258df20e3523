"""`pixrinse export`: the graph is the defence, on images that its own check did not use."""

import json

import numpy as np
import pytest
import timm
import torch
from own_models import init, save_onnx, served_images, settled, small_network

from pixrinse.models.defence import load_defence
from pixrinse.models.errors import CallerError
from pixrinse.models.export import export_defence
from pixrinse.models.loading.onnx_runtime import open_session
from pixrinse.models.tensors import to_pixels


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    torch.manual_seed(0)
    torch.save(settled(timm.create_model("test_resnet", num_classes=3)).state_dict(), folder / "model.pth")
    return init(folder / "model.pth", folder / "profile", {"size": 96}, architecture="test_resnet", mirror=True)[0]


@pytest.fixture(scope="module")
def from_onnx(tmp_path_factory):
    folder = tmp_path_factory.mktemp("onnx")
    return init(save_onnx(small_network(), folder / "model.onnx"), folder / "profile")[0]


def test_with_the_same_noise_the_graph_gives_the_same_logits(from_onnx, tmp_path):
    assert not export_defence(from_onnx, tmp_path / "defence.onnx", noise_input=True).any_batch
    defence, session = load_defence(from_onnx), open_session(str(tmp_path / "defence.onnx"))
    images = served_images(from_onnx)[2:]
    noise = defence.purifier.fresh_noise(images)
    logits, probabilities = session.run(None, {"pixels": to_pixels(images), "noise": noise.numpy()})
    np.testing.assert_allclose(logits, defence(images, noise), atol=2e-3)
    np.testing.assert_allclose(probabilities, torch.from_numpy(logits).softmax(1), atol=1e-6)


def test_by_default_the_graph_takes_only_pixels_and_draws_standard_noise(tiny, tmp_path):
    export_defence(tiny, tmp_path / "defence.onnx")
    session = open_session(str(tmp_path / "defence.onnx"))
    assert [(value.name, value.type) for value in session.get_inputs()] == [("pixels", "tensor(uint8)")]
    assert json.loads(session.get_modelmeta().custom_metadata_map["labels"]) == tiny.labels
    images = served_images(tiny)[:1].repeat(64, 1, 1, 1)
    logits, expected = session.run(None, {"pixels": to_pixels(images)})[0], load_defence(tiny)(images).numpy()
    assert (np.abs(logits.mean(0) - expected.mean(0)) < 1.2 * expected.std(0)).all()
    assert 0.5 < logits.std(0).mean() / expected.std(0).mean() < 2
    assert b"pixrinse/models" not in (tmp_path / "defence.onnx").read_bytes()


def test_what_cannot_be_exported_is_refused(tiny, tmp_path):
    with pytest.raises(CallerError, match="can be exported are none, pix2pix"):
        export_defence(tiny, tmp_path / "defence.onnx", "sd")
    with pytest.raises(CallerError, match="inside the profile"):
        export_defence(tiny, tiny.folder / "classifier.onnx")
