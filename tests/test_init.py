"""`pixrinse init`: each kind of source gives the logits of its own library's pipeline."""

import importlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision
import transformers
from hypothesis import given
from hypothesis import strategies as st
from own_models import assert_matches, init, save_onnx, settled, small_network, write_package
from torchvision import transforms

from pixrinse.models.defence import load_defence
from pixrinse.models.engines.openvino.export import to_graph
from pixrinse.models.engines.openvino.runtime import openvino
from pixrinse.models.errors import SetupError
from pixrinse.models.geometry import Geometry
from pixrinse.models.images import decode
from pixrinse.models.loading.classifiers import load_classifier
from pixrinse.models.loading.hub import classifier_weights
from pixrinse.models.profile import Profile

from pictures import save
from services import CAT, run

VIT = {"image_size": 64, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
RESNET = {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]}
PETS = ["cat", "dog, hound", "fox"]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def timm_pipeline(network):
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    return lambda photo: network(transform(photo)[None])


def save_transformers(folder, config, processor):
    config.id2label, config.initializer_range = dict(enumerate(PETS)), 0.2
    settled(transformers.AutoModelForImageClassification.from_config(config)).save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


@pytest.mark.parametrize("crop_mode", ["center", "squash", "border"])
def test_a_timm_folder(tmp_path, crop_mode):
    config = {"crop_mode": crop_mode, "crop_pct": 0.8, "mean": (0.6, 0.4, 0.2), "std": (0.2, 0.3, 0.4)}
    network = settled(timm.create_model("test_resnet", num_classes=3, pretrained_cfg_overlay=config))
    timm.models._hub.save_for_hf(network, tmp_path / "model", {"label_names": PETS}, safe_serialization=True)
    profile, printed = init(tmp_path / "model", tmp_path / "out")
    assert_matches(profile, timm_pipeline(network))
    assert profile.names == [["cat"], ["dog", "hound"], ["fox"]]
    assert "mean 0.6,0.4,0.2, std 0.2,0.3,0.4. From the model" in printed


def test_a_published_timm_model(tmp_path):
    profile, printed = init("resnet18.a1_in1k", tmp_path)
    assert_matches(profile, timm_pipeline(timm.create_model("resnet18.a1_in1k", pretrained=True).eval()))
    assert "ImageNet's" in printed and profile.knows_imagenet
    specs = profile.manifest.purifiers
    less_noise = {"luma_noise": 0.0385, "chroma_noise": 0.0476}
    assert specs["pix2pix"].settings == Profile().manifest.purifiers["pix2pix"].settings | less_noise
    assert not any(spec.classifier_weights or spec.detection_threshold for spec in specs.values())


def test_a_timm_models_repository_comes_from_its_configuration(monkeypatch):
    monkeypatch.setattr("pixrinse.models.loading.hub.hub_file", lambda *where: where)
    monkeypatch.setattr(timm, "get_pretrained_cfg", lambda *_, **__: timm.models.PretrainedCfg(hf_hub_id="other/place"))
    assert classifier_weights("resnet18.elsewhere") == ("other/place", "model.safetensors")


@pytest.mark.parametrize(
    ("config", "processor", "settings", "geometry"),
    [
        ("ViT", "ViT", {"size": {"height": 64, "width": 64}}, (64, 64, "squash")),
        ("ViT", "DeiT", {"size": {"height": 80, "width": 80}, "crop_size": 64}, (64, 80, "squash")),
        ("ResNet", "ConvNext", {"size": {"shortest_edge": 96}, "crop_pct": 0.75}, (96, 128, "crop")),
        ("ResNet", "MobileViT", {"size": {"shortest_edge": 80}, "crop_size": 64}, (64, 80, "crop")),  # BGR, 0 to 1
    ],
)
def test_a_transformers_folder(tmp_path, config, processor, settings, geometry):
    config = getattr(transformers, f"{config}Config")(**(VIT if config == "ViT" else RESNET))
    folder = save_transformers(
        tmp_path / "my model", config, getattr(transformers, f"{processor}ImageProcessor")(**settings)
    )
    network = transformers.AutoModelForImageClassification.from_pretrained(folder)
    processor = transformers.AutoImageProcessor.from_pretrained(folder)
    profile, _ = init(folder, tmp_path / "out")
    shutil.rmtree(folder)
    assert_matches(profile, lambda photo: network(**processor(photo, return_tensors="pt")).logits)
    assert (profile.manifest.input.size, profile.manifest.input.resize, profile.manifest.input.fit) == geometry
    assert (profile.labels, profile.manifest.name) == (["cat", "dog", "fox"], "my-model")
    has_first_look = "first_look" in profile.manifest.purifiers["pix2pix"].settings
    assert has_first_look == (config.model_type == "resnet")


def test_a_transformers_model_without_a_head_is_refused(tmp_path):
    transformers.ViTModel(transformers.ViTConfig(**VIT)).save_pretrained(tmp_path / "model")
    with pytest.raises(SetupError, match="no trained classifier"):
        init(tmp_path / "model", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_torchvision_weights(tmp_path):
    network = settled(torchvision.models.squeezenet1_1(num_classes=3))
    torch.save({"model": network.state_dict(), "class_to_idx": {"b": 1, "c": 2, "a": 0}}, tmp_path / "last.pth")
    profile, printed = init(tmp_path / "last.pth", tmp_path / "out", architecture="squeezenet1_1")
    transform = torchvision.models.SqueezeNet1_1_Weights.DEFAULT.transforms()
    assert_matches(profile, lambda photo: network(transform(photo)[None]))
    assert profile.labels == ["a", "b", "c"] and "Assumed" in printed


def test_a_network_of_the_users_own_travels_with_its_profile(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.syspath_prepend(tmp_path / "project")
    architecture = write_package(tmp_path / "project", "travelling")
    network = settled(importlib.import_module("travelling.net").Net(3), 32)
    torch.save(network.state_dict(), "net.pth")
    Path("names.txt").write_text("ant\nbee\ncat\n")
    options = [
        "--architecture",
        architecture,
        "--size",
        32,
        "--labels",
        "names.txt",
        "--mean",
        "[0.5, 0.5, 0.5]",
        "--std",
        0.25,
    ]
    result = run("init", "net.pth", "--out", tmp_path / "default", *options, home=tmp_path / "home")
    assert result.returncode == 0, result.stderr

    monkeypatch.chdir(tmp_path)
    shutil.rmtree("project")
    assert Profile("default").labels == ["ant", "bee", "cat"] != Profile().labels
    steps = [transforms.Resize(32), transforms.CenterCrop(32), transforms.ToTensor(), transforms.Normalize(0.5, 0.25)]
    assert_matches(Profile("default"), lambda photo: network(transforms.Compose(steps)(photo)[None]), 0.1)
    Path("cat.jpg").write_bytes(CAT)
    result = run(
        "classify",
        "cat.jpg",
        "--json",
        home=tmp_path / "home",
        profile=tmp_path / "default",
        engine="torch",
    )
    assert json.loads(result.stdout)["label"] in ("ant", "bee", "cat"), result.stderr


@pytest.fixture(params=["transformers", "torchvision", "python", "onnx"])
def other_kind(request, tmp_path, monkeypatch):
    """A profile of each kind but timm, which the other tests use."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    if request.param == "transformers":
        processor = transformers.ViTImageProcessor(size={"height": 64, "width": 64})
        return init(save_transformers(tmp_path / "model", transformers.ViTConfig(**VIT), processor), "out")[0]
    if request.param == "onnx":
        return init(save_onnx(small_network(), "model.onnx", any_batch=True), "out")[0]
    if request.param == "python":
        architecture, size = write_package(tmp_path, "grey_code", channels=1), 32
        network = settled(importlib.import_module("grey_code.net").Net(), 32, channels=1)
    else:
        architecture, size = "torchvision/squeezenet1_1", 64
        network = torchvision.models.squeezenet1_1(num_classes=3)
    torch.save(network.state_dict(), "model.pth")
    return init("model.pth", "out", {"size": size}, architecture=architecture)[0]


@pytest.mark.filterwarnings("ignore")
def test_every_kind_has_what_engines_attacks_and_training_need(other_kind):
    size, defence = other_kind.manifest.input.size, load_defence(other_kind)
    images = torch.rand(2, 3, size, size, requires_grad=True)
    defence(images).square().sum().backward()
    assert images.grad.any()

    images = images.detach()
    expected = defence.classifier(images)
    logits, features = defence.classifier.features(images)
    assert torch.equal(logits, expected) and features and {maps.ndim for maps in features} == {4}
    quick = defence.classifier.accelerate(torch.device("cpu"), torch.float32)
    graph = to_graph(quick, [images[:1].numpy()])
    compiled = openvino.Core().compile_model(graph, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    np.testing.assert_allclose(compiled(images[1:].numpy())[0], expected[1:], atol=1e-3)
    narrow = load_classifier(other_kind).accelerate(torch.device("cpu"), torch.bfloat16)
    torch.testing.assert_close(narrow(images), expected, atol=0.1 * float(expected.abs().max()), rtol=0)


@given(st.integers(1, 300), st.integers(1, 300), st.integers(1, 40), st.integers(0, 20), st.data())
def test_every_geometry_makes_a_square_of_any_picture(width, height, size, margin, data):
    fit = data.draw(st.sampled_from(["crop", "squash", "pad"]))
    rounding = data.draw(st.sampled_from([None, "nearest", "down"]))
    geometry = Geometry(size=size, resize=size + margin, fit=fit, rounding=rounding, fill=(9, 9, 9))
    pixels = decode(save(np.full((height, width, 3), 200, np.uint8)), geometry)
    assert pixels.shape == (size, size, 3)
    assert {200} <= set(pixels.flat) <= ({9, 200} if fit == "pad" else {200})
