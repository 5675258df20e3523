import shutil
from dataclasses import replace

import pytest
import torch
from linear import write_profile

from pixrinse.app.cli.commands.train import Part
from pixrinse.models.defence import load_defence
from pixrinse.models.errors import CallerError
from pixrinse.models.images import decode
from pixrinse.models.loading.classifiers import load_classifier
from pixrinse.models.loading.weightfiles import load_weights
from pixrinse.models.profile import Profile
from pixrinse.models.tensors import to_images
from pixrinse.models.training.checkpoints import Checkpoint, refuse_other_run
from pixrinse.models.training.purifier import train_purifier
from pixrinse.models.training.recipes import ABLATIONS, diffusion_recipe, pix2pix_recipe
from pixrinse.models.training.student import Student
from pixrinse.models.training.trainer import Run, Trainer

from services import CAT, CATS, ROOT, run

TINY = Run(rounds=2, round_size=2, passes=2, batch=1)


def train_pix2pix(profile, data, out, run):
    train_purifier(profile, data, out, pix2pix_recipe("default", mirror=True), run)


@pytest.fixture
def folder(tmp_path):
    """Photos in a subfolder, with a text file among them."""
    return shutil.copytree(ROOT / "models/samples", tmp_path / "photos/nested").parent


def test_an_interrupted_run_resumes_to_the_same_weights(profile, folder, tmp_path, monkeypatch):
    train_pix2pix(profile, folder, tmp_path / "whole", TINY)
    saves, real_save = [], Checkpoint.save

    def save_then_die(self, rounds_done):
        real_save(self, rounds_done)
        saves.append(rounds_done)
        if rounds_done == 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoint, "save", save_then_die)
    with pytest.raises(KeyboardInterrupt):
        train_pix2pix(profile, folder, tmp_path / "broken", TINY)
    train_pix2pix(profile, folder, tmp_path / "broken", TINY)
    whole, resumed = (load_weights(tmp_path / name / "checkpoint.safetensors")[0] for name in ("whole", "broken"))
    assert saves == [1, 2]
    assert whole["purifier.generator.head.weight"].any()
    torch.testing.assert_close(resumed, whole)
    adapted, stock = (load_classifier(Profile(tmp_path / "whole"), name).network for name in ("pix2pix", "none"))
    assert not torch.equal(adapted.bn1.weight, stock.bn1.weight)
    assert not torch.equal(adapted.conv1.weight, stock.conv1.weight)
    assert torch.equal(adapted.layer4[0].conv1.weight, stock.layer4[0].conv1.weight)
    with pytest.raises(CallerError, match="rounds was 2"):
        train_pix2pix(profile, folder, tmp_path / "whole", replace(TINY, rounds=3))


def test_the_papers_recipe_enlarges_adds_no_noise_and_gives_a_working_profile(folder, tmp_path):
    options = ["--recipe", "paper", "--rounds", 1, "--round-size", 5]
    result = run("train", "pix2pix", "--data", folder, "--out", tmp_path / "out", *options)
    assert result.returncode == 0, result.stderr
    assert "8/8" in result.stderr
    assert "CREDITS.txt" in result.stderr
    trained = Profile(tmp_path / "out")
    defence = load_defence(trained)
    image = to_images(torch.from_numpy(decode(CAT, trained.manifest.input))[None])
    assert defence.purifier.size > 224
    assert torch.equal(defence(image), defence(image))
    assert defence(image).argmax().item() in CATS


def test_training_never_overwrites_a_folder_and_needs_images(profile, folder, tmp_path):
    with pytest.raises(CallerError, match="not empty"):
        train_pix2pix(profile, folder, folder, TINY)
    for photo in folder.rglob("*.jpg"):
        photo.write_bytes(b"")
    with pytest.raises(CallerError, match="no readable image"):
        train_pix2pix(profile, folder, tmp_path / "out", TINY)


def test_a_student_starts_as_the_stock_classifier(profile):
    stock, images = load_classifier(profile), torch.rand(1, 3, 64, 64)
    torch.testing.assert_close(Student(stock, 1_500_000).classifier(images), stock(images), atol=1e-3, rtol=1e-3)


def test_diffusion_trains_on_attacked_images_and_keeps_the_other_purifiers(profile, folder, tmp_path):
    options = ["--rounds", 1, "--round-size", 1, "--passes", 2, "--width", 8, "--sigma", 0.2, "--epsilon", "8/255"]
    result = run("train", "diffusion", "--data", folder, "--out", tmp_path / "out", *options)
    assert result.returncode == 0, result.stderr
    trained = Profile(tmp_path / "out")
    purifier = load_defence(trained).purifier
    assert (trained.manifest.default_purifier, purifier.sigma) == ("diffusion", 0.2)
    assert trained.manifest.certifier == "diffusion"
    assert purifier.denoiser.unet.head.weight.any()
    assert trained.files("pix2pix")["weights"].read_bytes() == profile.files("pix2pix")["weights"].read_bytes()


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


def test_a_run_with_a_new_option_resumes_only_while_that_is_off(tmp_path):
    refuse_other_run(tmp_path, {"seed": 1}, {"seed": 1, "warm_start": False})
    for saved, asked in [({}, {"warm_start": True}), ({"warm_start": True}, {})]:
        with pytest.raises(CallerError, match="warm_start was"):
            refuse_other_run(tmp_path, saved, asked)
