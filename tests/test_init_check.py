"""What `pixrinse init` checks: its options, and the preprocessing against labelled images."""

import shutil

import numpy as np
import pytest
import torch
from own_models import NORMALISE, init, save_onnx, small_network
from torch import nn

from pixrinse.models.errors import CallerError, SetupError
from pixrinse.models.profile import Profile

from pictures import save


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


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
