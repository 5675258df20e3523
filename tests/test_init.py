"""`pixrinse init`: each kind of source gives the logits of its own library's pipeline."""

import argparse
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
from own_models import assert_matches, init, photos, save_onnx, settled, small_network, write_package
from safetensors.torch import save_file
from torch import nn
from torchvision import transforms

from pixrinse.models.defence import load_defence
from pixrinse.models.engines.openvino.runtime import openvino
from pixrinse.models.errors import CallerError, SetupError
from pixrinse.models.geometry import Geometry
from pixrinse.models.images import decode
from pixrinse.models.loading.classifiers import load_classifier
from pixrinse.models.loading.hub import classifier_weights, stock_weights
from pixrinse.models.loading.onnx_runtime import open_session
from pixrinse.models.profile import Profile

from pictures import save
from services import CAT, run

NORMALISE = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
IMAGES = torch.rand(2, 3, 64, 64, generator=torch.Generator().manual_seed(1))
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
    assert specs["pix2pix"].settings == Profile().manifest.purifiers["pix2pix"].settings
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
        (lambda path: torch.jit.trace(small_network(), IMAGES).save(path), None, "TorchScript.*onnx.export"),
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
    graph = openvino.convert_model(quick, example_input=images[:1], input=[(1, 3, size, size)])
    compiled = openvino.Core().compile_model(graph, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    np.testing.assert_allclose(compiled(images[1:].numpy())[0], expected[1:], atol=1e-3)
    narrow = load_classifier(other_kind).accelerate(torch.device("cpu"), torch.bfloat16)
    torch.testing.assert_close(narrow(images), expected, atol=0.1 * float(expected.abs().max()), rtol=0)


# A classifier of colours that needs the right preprocessing: each class is the nearest of these.
COLOURS = torch.tensor([[200, 60, 20], [20, 60, 200], [110, 40, 20], [40, 170, 90], [170, 170, 150], [230, 230, 180]])


@pytest.fixture(scope="module")
def swatches(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("swatches"), np.random.default_rng(0)
    for index, colour in enumerate(COLOURS.numpy()):
        (root / str(index)).mkdir()
        for number in range(9):
            pixels = (colour + rng.integers(-15, 15, (16, 16, 3))).astype(np.uint8)
            (root / f"{index}/{number}.png").write_bytes(save(pixels))
    return root


def nearest_colour(path, prepare):
    centres = prepare(COLOURS.view(-1, 3, 1, 1) / 255).flatten(1)
    layer = nn.Linear(3, len(centres))
    layer.load_state_dict({"weight": 2 * centres, "bias": -centres.square().sum(1)})
    return save_onnx(nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), layer), path, (1, 3, 16, 16), any_batch=True)


@pytest.mark.parametrize(
    ("prepare", "cause", "remedy"),
    [
        (lambda images: NORMALISE(images.flip(1)), r"channel order \(BGR\)[\s\S]*--channels bgr", {"channels": "bgr"}),
        (lambda images: 255 * images, r"range \(0 to 255\)[\s\S]*--range 255", {"range": 255}),
        (lambda images: images, r"mean and deviation[\s\S]*--mean .* --std", {"mean": (0,), "std": (1,)}),
        (lambda images: NORMALISE(images).roll(-1, 0), "label order, as each output is the class after", None),
        (lambda images: NORMALISE(images)[[3, 1, 5, 0, 2, 4]], "label order, as output 0 is '3'", None),
    ],
)
def test_the_check_names_the_likely_cause(tmp_path, swatches, prepare, cause, remedy):
    path = nearest_colour(tmp_path / "model.onnx", prepare)
    with pytest.raises(CallerError, match=cause):
        init(path, tmp_path / "out", data=swatches)
    assert not (tmp_path / "out").exists()
    if remedy:
        profile, printed = init(path, tmp_path / "out", remedy, data=swatches)
        assert "100% (54 of 54 images) undefended" in printed
        assert profile.manifest.purifiers["pix2pix"].settings["mirror"] is True


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"overrides": {"mean": (0.5,)}}, "together"),
        ({"overrides": {"mean": (0.5, 0.5), "std": (1,)}}, "one for each of 3"),
        ({"overrides": {"mean": (0,), "std": (0,)}}, "above 0"),
        ({"overrides": {"channels": "grey"}}, "takes three channels"),
        ({"overrides": {"resize": 32}}, "at least size"),
        ({"labels": Profile().folder / "labels.txt"}, "has 5 classes"),
        ({"name": "../up"}, "name"),
    ],
)
def test_options_that_do_not_fit_are_refused(tmp_path, options, reason):
    with pytest.raises((SetupError, CallerError), match=reason):
        init(save_onnx(small_network(), tmp_path / "model.onnx"), tmp_path / "out", **options)


def test_one_sigmoid_output_is_the_probability_of_the_second_class(tmp_path):
    network = small_network(nn.Linear(5, 1), nn.Sigmoid())
    profile, _ = init(save_onnx(network, tmp_path / "model.onnx"), tmp_path / "out")
    torch.testing.assert_close(load_classifier(profile)(IMAGES).softmax(1)[:, 1:], network(NORMALISE(IMAGES)))


def test_classes_without_names_take_those_of_the_data(tmp_path, swatches):
    names = ["Zinc", "amber", "b10", "b2", "coral", "dusk"]  # As ImageFolder sorts them.
    for index, name in enumerate(names):
        shutil.copytree(swatches / str(index), tmp_path / "data" / name)
    profile, printed = init(
        nearest_colour(tmp_path / "model.onnx", NORMALISE), tmp_path / "out", data=tmp_path / "data"
    )
    assert profile.labels == names and "100% (54 of 54 images) undefended" in printed


def test_a_folder_in_use_is_left_alone(tmp_path):
    with pytest.raises(CallerError, match="not empty"):
        init(save_onnx(small_network(), tmp_path / "model.onnx"), tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["model.onnx"]


@given(st.integers(1, 300), st.integers(1, 300), st.integers(1, 40), st.integers(0, 20), st.data())
def test_every_geometry_makes_a_square_of_any_picture(width, height, size, margin, data):
    fit = data.draw(st.sampled_from(["crop", "squash", "pad"]))
    rounding = data.draw(st.sampled_from([None, "nearest", "down"]))
    geometry = Geometry(size=size, resize=size + margin, fit=fit, rounding=rounding, fill=(9, 9, 9))
    pixels = decode(save(np.full((height, width, 3), 200, np.uint8)), geometry)
    assert pixels.shape == (size, size, 3)
    assert {200} <= set(pixels.flat) <= ({9, 200} if fit == "pad" else {200})
