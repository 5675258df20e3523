"""`pixrinse init` on ONNX files."""

import json

import numpy as np
import pytest
import torch
from own_models import IMAGES, NORMALISE, init, photos, save_onnx, small_network
from torch import nn

from pixrinse.models.defence import load_defence
from pixrinse.models.engines import choose_engine
from pixrinse.models.errors import CallerError, SetupError
from pixrinse.models.evaluation.spec import EvaluationSpec
from pixrinse.models.evaluation.suite import resolve
from pixrinse.models.export import export_defence
from pixrinse.models.loading.classifiers import load_classifier
from pixrinse.models.loading.onnx_runtime import open_session

from services import CAT, run


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Keras(nn.Module):
    """Takes bytes with the channels last, and gives probabilities."""

    def __init__(self):
        super().__init__()
        self.network = small_network(nn.Softmax(1))

    def forward(self, pixels):
        return self.network(pixels.float().permute(0, 3, 1, 2) / 64 - 2)


@pytest.mark.parametrize("form", ["logits", "batches of two", "keras", "no last softmax"])
def test_an_onnx_file(tmp_path, form):
    path = tmp_path / "model.onnx"
    if form == "keras":
        save_onnx(Keras(), path, (1, 64, 64, 3), any_batch=True, dtype=torch.uint8)
    else:
        last = [nn.Softmax(1), nn.Hardtanh(0, 1)] if form == "no last softmax" else []
        save_onnx(small_network(*last), path, (2 if form == "batches of two" else 1, 3, 64, 64))
    profile, _ = init(path, tmp_path / "out", {"fit": "squash"})
    session, classifier = open_session(str(path)), load_classifier(profile)
    pixels = torch.from_numpy(np.stack([np.array(photo.resize((64, 64))) for photo in photos()]))
    images = pixels.permute(0, 3, 1, 2) / 255
    given = pixels if form == "keras" else NORMALISE(images)
    batch = 2 if form == "batches of two" else 1
    expected = [session.run(None, {"image": row[None].repeat(batch, 1, 1, 1).numpy()})[0][0] for row in given]
    scores = classifier(images).softmax(1) if form in ("keras", "no last softmax") else classifier(images)
    np.testing.assert_allclose(scores, np.stack(expected), atol=1e-4)


@pytest.mark.parametrize(
    ("write", "reason"),
    [
        (lambda path: path.write_bytes(b"not a graph"), "Cannot run"),
        (lambda path: save_onnx(small_network(), path, (1, 3, 64, 32)), "needs a square"),
        (lambda path: save_onnx(nn.Conv2d(3, 2, 1), path), "no classifier"),
        (lambda path: save_onnx(nn.Linear(4, 2), path, (1, 4)), "not images"),
    ],
)
def test_an_onnx_file_that_cannot_serve_is_refused(tmp_path, write, reason):
    write(tmp_path / "model.onnx")
    with pytest.raises(SetupError, match=reason):
        init(tmp_path / "model.onnx", tmp_path / "out")


def test_one_sigmoid_output_is_the_probability_of_the_second_class(tmp_path):
    network = small_network(nn.Linear(5, 1), nn.Sigmoid())
    profile, _ = init(save_onnx(network, tmp_path / "model.onnx"), tmp_path / "out")
    torch.testing.assert_close(load_classifier(profile)(IMAGES).softmax(1)[:, 1:], network(NORMALISE(IMAGES)))


@pytest.fixture
def quantised(tmp_path):
    from onnxruntime.quantization import QuantType, quantize_dynamic

    path = save_onnx(small_network(nn.Softmax(1)), tmp_path / "float.onnx", any_batch=True)
    quantize_dynamic(path, tmp_path / "int8.onnx", weight_type=QuantType.QUInt8)
    return init(tmp_path / "int8.onnx", tmp_path / "out")


def test_a_graph_without_gradients_serves_and_never_feigns_one(quantised, tmp_path):
    profile, printed = quantised
    assert "gives no gradients" in printed and choose_engine(profile=profile) == ("torch", "fp32")
    [expected] = open_session(str(tmp_path / "int8.onnx")).run(None, {"image": NORMALISE(IMAGES).numpy()})
    np.testing.assert_allclose(load_classifier(profile)(IMAGES).softmax(1), expected, atol=1e-4)
    with pytest.raises(SetupError, match="no gradients"):
        load_defence(profile)(IMAGES.clone().requires_grad_())
    with pytest.raises(SetupError, match="no gradients"):
        export_defence(profile, tmp_path / "defence.onnx")
    with pytest.raises(CallerError, match="no gradients"):
        resolve(EvaluationSpec(dataset="", attacks=[{"name": "pgd"}]), profile)


def test_its_evaluation_runs_what_it_can_and_says_what_it_left_out(quantised, tmp_path):
    profile, _ = quantised
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos/cat.jpg").write_bytes(CAT)
    result = run("evaluate", tmp_path / "photos", "--out", tmp_path / "report", home=tmp_path, profile=profile.folder)
    assert result.returncode == 0, result.stderr
    report = json.loads((tmp_path / "report/report.json").read_text())
    assert [(attack["name"], attack["threat"]) for attack in report["spec"]["attacks"]] == [("square", "query")]
    assert any("left out" in warning for warning in report["warnings"])
