"""Training purifiers. Most of it runs in front of tiny classifiers."""

import json
import re
import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import timm
import torch
from linear import write_profile
from own_models import init, save_onnx, settled
from torch import nn
from typer.testing import CliRunner

from pixrinse.app.cli.commands.train import Part
from pixrinse.app.cli.main import cli
from pixrinse.models.datasets.records import LabelOptions
from pixrinse.models.defence import Defence, load_defence
from pixrinse.models.errors import CallerError
from pixrinse.models.images import decode
from pixrinse.models.loading.classifiers import load_classifier
from pixrinse.models.loading.weightfiles import load_weights
from pixrinse.models.profile import Profile
from pixrinse.models.training import loop
from pixrinse.models.training.checkpoints import Checkpoint, refuse_other_run
from pixrinse.models.training.loop import ENDLESS
from pixrinse.models.training.pairs import PairAttack
from pixrinse.models.training.photos import Photos
from pixrinse.models.training.purifier import train_purifier
from pixrinse.models.training.recipes import ABLATIONS, diffusion_recipe, pix2pix_recipe
from pixrinse.models.training.scores import Attacked
from pixrinse.models.training.session import Run, TrainingSession
from pixrinse.models.training.student import Student
from pixrinse.models.training.trainer import Trainer

from pictures import save
from services import ROOT

TINY = Run(rounds=2, round_size=2, passes=2, batch=1)


# The default recipe, without the attacks that need a second, real classifier.
RECIPE = replace(
    pix2pix_recipe("default", mirror=True), attacks=(PairAttack("stock", 1), PairAttack("adapted", 2, aware=True))
)


def train_pix2pix(profile, data, out, run, **options):
    return train_purifier(
        profile, Trainer(profile, RECIPE, run), TrainingSession(data, out, **{"epsilon": None} | options)
    )


def command(profile, *arguments):
    result = CliRunner().invoke(cli, ["train", *map(str, arguments)], env={"PIXRINSE_PROFILE": str(profile.folder)})
    assert result.exit_code == 0, result.exception
    return result.stdout


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    torch.manual_seed(0)
    torch.save(settled(timm.create_model("test_resnet", num_classes=3)).state_dict(), folder / "model.pth")
    return init(folder / "model.pth", folder / "profile", {"size": 64}, architecture="test_resnet")[0]


@pytest.fixture
def folder(tmp_path):
    """Photos in a subfolder, with a text file among them."""
    return shutil.copytree(ROOT / "models/samples", tmp_path / "photos/nested").parent


def test_an_interrupted_run_resumes_to_the_same_weights(tiny, folder, tmp_path, monkeypatch):
    train_pix2pix(tiny, folder, tmp_path / "whole", TINY)
    saves, real_save = [], Checkpoint.save

    def save_then_die(self, progress):
        real_save(self, progress)
        saves.append(progress.rounds_done)
        if progress.rounds_done == 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoint, "save", save_then_die)
    with pytest.raises(KeyboardInterrupt):
        train_pix2pix(tiny, folder, tmp_path / "broken", TINY)
    train_pix2pix(tiny, folder, tmp_path / "broken", TINY)
    whole, resumed = (load_weights(tmp_path / name / "checkpoint.safetensors")[0] for name in ("whole", "broken"))
    assert saves == [1, 2]
    assert whole["purifier.generator.head.weight"].any()
    torch.testing.assert_close(resumed, whole)
    adapted, stock = (load_classifier(Profile(tmp_path / "whole"), name).network for name in ("pix2pix", "none"))
    assert not torch.equal(adapted.bn1.weight, stock.bn1.weight)
    assert torch.equal(adapted.fc.weight, stock.fc.weight)
    with pytest.raises(CallerError, match="rounds was 2"):
        train_pix2pix(tiny, folder, tmp_path / "whole", replace(TINY, rounds=3))


def test_the_papers_recipe_enlarges_and_adds_no_noise(tiny, folder, tmp_path, caplog):
    (folder / "broken.jpg").write_bytes(b"")
    printed = command(
        tiny,
        "pix2pix",
        "--data",
        folder,
        "--out",
        tmp_path / "out",
        "--recipe",
        "paper",
        "--rounds",
        1,
        "--round-size",
        5,
    )
    defence, images = load_defence(Profile(tmp_path / "out")), torch.rand(1, 3, 64, 64)
    assert defence.purifier.size > 64
    assert torch.equal(defence(images), defence(images))
    assert "broken.jpg" in caplog.text
    assert "training images, as there are too few" in printed and "no labels" in printed


@pytest.fixture(scope="module")
def bars(tmp_path_factory):
    """Grey images that are lighter on one side, and a classifier of them that a faint tint of colour misleads."""
    folder, rng = tmp_path_factory.mktemp("bars"), np.random.default_rng(0)
    for number in range(120):
        side = number % 2
        levels = rng.integers(70, 150) + 40 * np.repeat([1 - side, side], 8)
        (folder / f"data/{side}").mkdir(parents=True, exist_ok=True)
        (folder / f"data/{side}/{number}.png").write_bytes(save(np.tile(levels, (16, 1)).astype(np.uint8)))
    layer = nn.Linear(6, 2, bias=False)
    lead = 10 * (torch.tensor([[-1.0, 1.0]]) + 3 * torch.tensor([[-1.0], [2.0], [-1.0]])).flatten()
    layer.weight.data = torch.stack([-lead, lead]) / 2
    path = save_onnx(nn.Sequential(nn.AvgPool2d((16, 8)), nn.Flatten(), layer), folder / "model.onnx", (1, 3, 16, 16))
    return init(path, folder / "profile", {"mean": (0,), "std": (1,)})[0], folder / "data"


def test_a_tiny_run_beats_its_starting_point_under_attack(bars, tmp_path):
    base, data = bars
    recipe = replace(RECIPE, mirror=False, attacks=(PairAttack("stock", 1),), adversarial_weight=0, rate=0.01)
    trainer = Trainer(base, recipe, Run(rounds=6, round_size=32, passes=8, vary=False))
    stock = load_classifier(base)
    pixels = torch.from_numpy(np.stack([decode(path.read_bytes(), base.manifest.input) for path in data.glob("*/*")]))
    images = Attacked.attacking(stock, [(pixels, None)], 8 / 255)
    _, start = images.accuracy(Defence(trainer.purifier, stock).eval())
    trainer.purifier.train()

    scores = train_purifier(base, trainer, TrainingSession(data, tmp_path, epsilon=8 / 255))
    clean, attacked = images.accuracy(load_defence(Profile(tmp_path)))
    assert start < 0.3 and min(clean, attacked) > 0.8
    assert (scores.images, scores.held_out, scores.labelled) == (12, True, True)
    assert scores.rows["Undefended"] == (1, 0) and scores.rows["After (pix2pix)"][1] > 0.7


def test_a_budget_ends_a_run_at_a_low_rate_and_is_not_spent_twice(tmp_path, monkeypatch):
    network, clock, rates = nn.Linear(1, 1), [0], []
    optimizer = torch.optim.AdamW([{"params": network.parameters(), "peak": 1}])
    optimizer.register_step_pre_hook(lambda *_: rates.append(optimizer.param_groups[0]["lr"]))
    monkeypatch.setattr(loop, "time", SimpleNamespace(monotonic=lambda: clock[0]))

    def run_round(number, time_share):
        for _ in range(7):
            clock[0] += 1
            if clock[0] == 16:
                raise KeyboardInterrupt
            network.bias.sum().backward()
            yield torch.ones(())

    task = loop.TrainingTask(network, optimizer, [], run_round, ENDLESS, 7, warm_up_steps=100)
    monkeypatch.setattr(loop, "SAVE_EVERY_S", 0)
    with pytest.raises(KeyboardInterrupt):
        loop.train(task, tmp_path / "checkpoint", {}, seconds=32)
    for _ in range(2):
        loop.train(task, tmp_path / "checkpoint", {}, seconds=32)
    assert len(rates) == 33  # The one step after the last save was taken again.
    assert rates[0] < 0.1 and max(rates) > 0.9 and rates[-1] < 0.01


def test_the_command_keeps_to_its_time_and_ends_with_a_table(bars, tmp_path, monkeypatch):
    base, data = bars
    monkeypatch.chdir(tmp_path)
    printed = command(base, "diffusion", "--data", data, "--out", "default", "--minutes", 0.03, "--width", 8)
    rows = re.findall(r"^(\w.*?) +[\d.]+% +[\d.]+%$", printed, re.MULTILINE)
    assert rows == ["Undefended", "Before (pix2pix)", "After (diffusion)"]
    assert "held-out images" in printed and "no labels" not in printed
    trained = Profile("default").manifest
    assert (trained.default_purifier, trained.certifier) == ("diffusion", "diffusion")
    assert Profile().manifest.default_purifier == "pix2pix"
    assert (
        load_weights(tmp_path / "default/checkpoint.safetensors")[1]["run"]["vary"] is False
    )  # As the profile has it.


def test_weight_files_that_share_a_name_are_all_kept(tiny, folder, tmp_path):
    base = shutil.copytree(tiny.folder, tmp_path / "base")
    manifest = json.loads((base / "profile.json").read_text())
    purifiers = manifest["purifiers"]
    purifiers["old"] = purifiers["pix2pix"]
    for name, file in {"diffusion": "a/weights.safetensors", "diffusion-certify": "b/weights.safetensors"}.items():
        (base / file).parent.mkdir()
        shutil.copy(base / purifiers[name]["weights"], base / file)
        purifiers[name]["weights"] = file
    (base / "profile.json").write_text(json.dumps(manifest))
    train_pix2pix(Profile(base), folder, tmp_path / "out", TINY)
    before, after = Profile(base), Profile(tmp_path / "out")
    for name in ("old", "diffusion", "diffusion-strong", "diffusion-certify"):
        assert after.files(name)["weights"].read_bytes() == before.files(name)["weights"].read_bytes()
    assert after.files("pix2pix")["weights"].read_bytes() != after.files("old")["weights"].read_bytes()


def test_one_of_several_splits_must_be_chosen(tiny, folder, tmp_path):
    for split in ("train", "test"):
        shutil.copytree(folder, tmp_path / "data" / split)
    with pytest.raises(CallerError, match="splits"):
        train_pix2pix(tiny, tmp_path / "data", tmp_path / "out", TINY)
    photos = Photos(tmp_path / "data", tiny, True, 0, LabelOptions(split="train"))
    assert {file.name.split("/")[0] for file in photos.files} == {"train"}


def test_training_never_overwrites_a_folder_and_needs_images(tiny, folder, tmp_path):
    with pytest.raises(CallerError, match="not empty"):
        train_pix2pix(tiny, folder, folder, TINY)
    for photo in folder.rglob("*.jpg"):
        photo.write_bytes(b"")
    with pytest.raises(CallerError, match="no readable image"):
        train_pix2pix(tiny, folder, tmp_path / "out", TINY)


def test_a_student_starts_as_the_stock_classifier(profile):
    stock, images = load_classifier(profile), torch.rand(1, 3, 64, 64)
    student = Student(stock, 1_500_000)
    torch.testing.assert_close(student.classifier(images), stock(images), atol=1e-3, rtol=1e-3)
    assert {"conv1.weight", "layer4.0.bn1.bias"} <= student.weights.keys()
    assert "layer4.0.conv1.weight" not in student.weights


def test_a_warm_start_begins_as_the_served_defence(profile):
    recipe = pix2pix_recipe("default", mirror=True, width=profile.settings("pix2pix")["width"])
    trainer = Trainer(profile, recipe, replace(TINY, rounds=20, warm_start=True))
    served, images = load_defence(profile), torch.rand(1, 3, 64, 64)
    torch.testing.assert_close(trainer.purifier.state_dict(), served.purifier.state_dict())
    with trainer.autocast():
        assert (trainer.classifier(images) - served.classifier(images)).abs().mean() < 0.1
    assert trainer.pixel_only_rounds == 0


def test_a_warm_start_that_cannot_be_whole_is_refused(profile, tmp_path):
    warm = replace(TINY, warm_start=True)
    with pytest.raises(CallerError, match="another shape"):
        Trainer(profile, diffusion_recipe(0.2, 8, 0, 0), warm)
    with pytest.raises(CallerError, match="more layers"):
        Trainer(profile, replace(diffusion_recipe(0.2, 64, 0, 0), adapted_weights=0), warm)
    with pytest.raises(CallerError, match="no trained pix2pix"):
        Trainer(write_profile(tmp_path), pix2pix_recipe("default", mirror=True), warm)


@pytest.mark.parametrize("part", Part)
def test_each_ablation_changes_the_recipe(part):
    assert pix2pix_recipe("default", True, [part]) != pix2pix_recipe("default", True)
    assert {*Part} == ABLATIONS.keys()


def test_an_option_that_a_checkpoint_lacks_counts_as_unset(tmp_path):
    refuse_other_run(tmp_path, {"seed": 1}, {"seed": 1, "minutes": None})
    with pytest.raises(CallerError, match="minutes was None"):
        refuse_other_run(tmp_path, {"seed": 1}, {"seed": 1, "minutes": 5})
