"""Profiles with a user's own classifier, and the command that trains one."""

import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file
from typer.testing import CliRunner

from pixrinse.app.cli.main import cli
from pixrinse.models.datasets.classes import Classes
from pixrinse.models.datasets.labelled import read_labelled
from pixrinse.models.defence import load_defence
from pixrinse.models.errors import CallerError, SetupError
from pixrinse.models.geometry import Geometry
from pixrinse.models.loading.architectures import create_network
from pixrinse.models.loading.classifiers import load_classifier, load_surrogate
from pixrinse.models.loading.hub import classifier_weights, stock_weights
from pixrinse.models.loading.labels import read_labels
from pixrinse.models.loading.weightfiles import save_weights
from pixrinse.models.networks.classifier import Classifier
from pixrinse.models.profile import Manifest, Profile
from pixrinse.models.training.classifier import ClassifierOptions, train_classifier
from pixrinse.models.training.loop import Schedule
from pixrinse.models.training.session import TrainingSession

from interruptions import interrupted_after
from pictures import save

COLOURS = {"blue": (30, 30, 220), "grün, hell": (30, 220, 30), "red": (220, 30, 30)}
JOB = ClassifierOptions("test_resnet", pretrained=False, size=16, holdout=0.25)
SCHEDULE = Schedule(epochs=8, batch=6, rate=3e-3)
SMALL = Geometry(size=8, resize=8)


def own_profile(folder, tensors=None, names="cat\ndog\nfox\n", **changes):
    save_file(tensors or timm.create_model("test_resnet", num_classes=3).state_dict(), folder / "own.safetensors")
    (folder / "labels.txt").write_text(names)
    manifest = {
        "format_version": 1,
        "classifier": "test_resnet",
        "classifier_weights": "own.safetensors",
        "labels": "labels.txt",
        "input": {"size": 32, "resize": 32},
        "purifiers": {"none": {"kind": "none"}},
        "default_purifier": "none",
    }
    (folder / "profile.json").write_text(json.dumps(manifest | changes))
    return Profile(folder)


def predictions(model):
    images = torch.tensor(list(COLOURS.values())).view(3, 3, 1, 1).expand(3, 3, 16, 16) / 255
    return model(images).argmax(1).tolist()


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("classes"), np.random.default_rng(0)
    for name, colour in COLOURS.items():
        (root / name).mkdir()
        for number in range(8):
            pixels = (colour + rng.integers(-25, 25, (20, 20, 3))).astype(np.uint8)
            (root / name / f"{number}.png").write_bytes(save(pixels))
    (root / "red/notes.txt").write_text("not an image")
    return root


@pytest.fixture(scope="module")
def trained(folders, profile, tmp_path_factory):
    out = tmp_path_factory.mktemp("trained")
    train_classifier(
        profile, TrainingSession(folders, out, epsilon=None), replace(JOB, surrogate="test_efficientnet"), SCHEDULE
    )
    return Profile(out)


def test_new_fields_stay_out_of_the_fingerprint_of_a_profile_without_them(profile):
    released = {"format_version", "classifier", "labels", "input", "purifiers", "default_purifier", "certifier"}
    manifest = Manifest.model_validate(profile.manifest.model_dump(include=released))
    assert manifest.model_dump().keys() == released


@pytest.mark.parametrize(("prefix", "dtype"), [("", torch.float32), ("module.", torch.float16)])
def test_plain_weights_give_the_users_own_logits(tmp_path, prefix, dtype):
    network, images = timm.create_model("test_resnet", num_classes=3).eval(), torch.rand(2, 3, 32, 32)
    tensors = {prefix + key: tensor.to(dtype) for key, tensor in network.state_dict().items()}
    profile = own_profile(tmp_path, tensors, classifier_mean=[0.1] * 3, classifier_std=[0.5] * 3)
    torch.testing.assert_close(load_classifier(profile)(images), network((images - 0.1) / 0.5), atol=0.01, rtol=0)
    assert stock_weights(profile) == profile.folder / "own.safetensors"


def test_the_fingerprint_follows_the_weights(tmp_path):
    assert own_profile(tmp_path).fingerprint != own_profile(tmp_path).fingerprint


def test_a_fixed_size_model_takes_any_size(tmp_path):
    tensors = timm.create_model("test_vit", num_classes=3).state_dict()
    classifier = load_classifier(own_profile(tmp_path, tensors, classifier="test_vit"))
    classifier.accelerate(torch.device("cpu"), torch.float32)
    assert {classifier(torch.rand(1, 3, size, size)).shape for size in (32, 160, 200)} == {(1, 3)}
    assert len(classifier.features(torch.rand(1, 3, 32, 32))[1]) == 3


@pytest.mark.parametrize("name", ["resnet18", "hf-hub:timm/resnet18.a1_in1k"])
def test_other_ways_to_name_a_published_model(name):
    assert classifier_weights(name) == classifier_weights("resnet18.a1_in1k")
    assert Classifier(create_network(name)).classes == 1000


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"names": "cat\ndog"}, "has 3 classes, but labels.txt names 2"),
        ({"classifier": "resnet10t"}, "does not fit resnet10t: .* has shape"),
        ({"classifier": "test_vit"}, "no last layer named head.weight"),
        ({"classifier": "resnet_50"}, "Similar names: resnet50"),
        ({"classifier_weights": "lost.safetensors"}, "missing"),
        ({"classifier_weights": "labels.txt"}, "not a readable safetensors"),
        ({"classifier_std": [0, 0, 0]}, "above 0"),
        ({"classifier_mean": [124, 116, 104]}, "less than or equal to 1"),
    ],
)
def test_a_profile_that_does_not_match_its_weights_is_refused(tmp_path, changes, reason):
    with pytest.raises(SetupError, match=reason):
        load_classifier(own_profile(tmp_path, **changes))


def test_an_adapter_fits_only_the_weights_that_it_was_made_for(tmp_path):
    purifiers = {"none": {"kind": "none"}, "jpeg": {"kind": "jpeg", "classifier_weights": "adapter.safetensors"}}
    profile = own_profile(tmp_path, purifiers=purifiers)
    save_weights(
        tmp_path / "adapter.safetensors", {"fc.bias": torch.ones(3).half()}, {"classifier": profile.classifier_id}
    )
    assert load_classifier(profile, "jpeg").network.fc.bias.tolist() == [1, 1, 1]
    with pytest.raises(SetupError, match="adapts"):
        load_classifier(own_profile(tmp_path, purifiers=purifiers), "jpeg")


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("labels.txt", "café\r\ndog\r\n\r\n".encode("utf-16")),
        ("labels.txt", "café\rdog".encode("cp1252")),
        ("labels.csv", 'id;name\r\n1;"dog"\r\n0;café\r\n;\r\n'.encode("utf-8-sig")),
        ("labels.json", '["café", "dog"]'.encode("utf-8-sig")),
        ("labels.json", '{"dog": 1, "café": 0}'.encode()),
        ("config.json", '{"id2label": {"1": "dog", "0": "café"}}'.encode()),
    ],
)
def test_label_files_as_users_save_them(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    assert read_labels(tmp_path / name) == [["café"], ["dog"]]


@given(st.lists(st.integers(0, 999), min_size=1, unique=True))
def test_a_class_named_by_a_number_is_not_taken_for_an_index(numbers):
    names = [f"{number:03d}" for number in numbers]
    assert Classes([[name] for name in names]).resolve(names) == {name: names.index(name) for name in names}


def test_an_npz_names_its_classes_in_numerical_order(tmp_path):
    np.savez(tmp_path / "set.npz", images=np.arange(3, dtype=np.uint8).repeat(64).reshape(3, 8, 8), labels=[10, 2, 1])
    data = read_labelled(tmp_path / "set.npz", SMALL)
    assert (data.names, data.labels.tolist()) == ([["1"], ["2"], ["10"]], [2, 1, 0])
    assert data.pixels[:, 0, 0, 0].tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("paths", "reason"),
    [(["train/a/0.png", "val/a/0.png"], "splits"), (["0.png", "1.png"], "two classes"), ([], "no usable image")],
)
def test_data_that_cannot_be_trained_on_is_refused(tmp_path, paths, reason):
    for path in paths:
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_bytes(save(np.zeros((8, 8, 3), np.uint8)))
    with pytest.raises(CallerError, match=reason):
        read_labelled(tmp_path, SMALL)


def test_training_learns_the_folders_classes(trained):
    assert trained.labels == ["blue", "grün hell", "red"]
    assert predictions(load_defence(trained)) == [0, 1, 2]
    assert load_surrogate(trained, "test_efficientnet").classes == 3


def test_classes_may_be_renamed_but_not_moved(trained, tmp_path):
    shutil.copytree(trained.folder, tmp_path, dirs_exist_ok=True)
    (tmp_path / "labels.txt").write_text("navy, blue\ngreen\nred")
    assert predictions(load_classifier(Profile(tmp_path))) == [0, 1, 2]
    (tmp_path / "labels.txt").write_text("red\ngreen\nblue")
    with pytest.raises(SetupError, match="'red' as class 2"):
        load_classifier(Profile(tmp_path))


def test_training_on_purified_images_keeps_the_baseline(trained, folders, tmp_path):
    train_classifier(
        trained,
        TrainingSession(folders, tmp_path, epsilon=None),
        ClassifierOptions(purifier="wiener"),
        replace(SCHEDULE, epochs=4),
    )
    adapted = Profile(tmp_path)
    assert (adapted.manifest.default_purifier, adapted.classifier_id) == ("wiener", trained.classifier_id)
    assert predictions(load_defence(adapted)) == [0, 1, 2]
    assert not torch.equal(*(load_classifier(adapted, name).network.fc.bias for name in ("none", "wiener")))


def test_a_resumed_run_equals_an_unbroken_one(trained, folders, profile, tmp_path):
    with interrupted_after(3):
        train_classifier(profile, TrainingSession(folders, tmp_path, epsilon=None), JOB, SCHEDULE)
    with pytest.raises(CallerError, match="epochs was 8"):
        train_classifier(profile, TrainingSession(folders, tmp_path, epsilon=None), JOB, replace(SCHEDULE, epochs=9))
    train_classifier(profile, TrainingSession(folders, tmp_path, epsilon=None), JOB, SCHEDULE)
    torch.testing.assert_close(
        *(load_classifier(p).state_dict() for p in (Profile(tmp_path), trained)), atol=1e-4, rtol=0
    )
    identity = Profile(tmp_path).classifier_id
    train_classifier(profile, TrainingSession(folders, tmp_path, epsilon=None), JOB, SCHEDULE)
    assert Profile(tmp_path).classifier_id == identity


def test_the_command_keeps_to_its_split_and_its_time_and_ends_with_a_table(trained, folders, tmp_path):
    shutil.copytree(folders, tmp_path / "data/train")
    shutil.copytree(folders / "red", tmp_path / "data/val/other")
    options = "--model test_resnet --no-pretrained --purifier wiener --holdout 0.25 --split train --minutes 0.02"
    command = [
        "train",
        "classifier",
        "--data",
        str(tmp_path / "data"),
        "--out",
        str(tmp_path / "out"),
        *options.split(),
    ]
    result = CliRunner().invoke(cli, command, env={"PIXRINSE_PROFILE": str(trained.folder)})
    assert Profile(tmp_path / "out").labels == trained.labels, result.exception
    rows = re.findall(r"^(Before|After) \((.*)\) +[\d.]+% +[\d.]+%$", result.stdout, re.MULTILINE)
    assert [what for _, what in rows] == ["a new last layer", "undefended", "wiener", "wiener"]
    assert "On 6 held-out images" in result.stdout
