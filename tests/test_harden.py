"""`pixrinse harden`, on real digits and on tiny pictures."""

import re
import shutil
import time

import numpy as np
import pytest
import torch
from torch import nn
from typer.testing import CliRunner

from pixrinse.app.cli.main import cli
from pixrinse.models.attacks.pgd import pgd
from pixrinse.models.attacks.victim import Goal, Victim
from pixrinse.models.defence import Defence, Mixture, load_defence
from pixrinse.models.errors import CallerError, SetupError
from pixrinse.models.hardening.adversarial import AdversarialTraining, Recipe
from pixrinse.models.hardening.margins import Margins
from pixrinse.models.hardening.watch import Watch
from pixrinse.models.loading.classifiers import load_classifier
from pixrinse.models.profile import Profile
from pixrinse.models.purifiers.base import Purifier
from pixrinse.models.reproduce.batches import in_colour
from pixrinse.models.reproduce.data import load_split
from pixrinse.models.reproduce.guard.hardened import small_classifier
from pixrinse.models.training.output import write_profile

from interruptions import interrupted_after

BRIEF = ("--minutes", 0.01)


def harden(data, out, *options, profile=None):
    """What the command printed."""
    words = map(str, ["harden", "--data", data, "--out", out, *options])
    environment = {"PIXRINSE_PROFILE": profile and str(profile)}
    result = CliRunner().invoke(cli, list(words), env=environment, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture(scope="module")
def digits(data, tmp_path_factory):
    path, stored = tmp_path_factory.mktemp("digits") / "digits.npz", np.load(data / "mnist-train.npz")
    np.savez(path, images=stored["images"][:1000], labels=stored["labels"][:1000])
    return path


@pytest.fixture(scope="module")
def unseen(data):
    return load_split("mnist", "test", data, torch.device("cpu"))[:200]


def accuracy(model, split, epsilon=0):
    images = in_colour(split.images)
    if epsilon:
        images = pgd(Victim(model), images, Goal(split.labels), epsilon, steps=10)
    return float((model(images).argmax(1) == split.labels).float().mean())


def test_the_shipped_digits_hold_where_their_standard_classifier_falls(unseen):
    standard, hardened = (load_defence(Profile("digits"), name) for name in ("none", "hardened"))
    assert accuracy(standard, unseen) > 0.95 < accuracy(hardened, unseen)
    assert accuracy(standard, unseen, 0.3) < 0.05 and accuracy(hardened, unseen, 0.3) > 0.88


def test_a_short_run_beats_its_start_under_attack_and_the_dial_needs_no_training(digits, unseen, tmp_path):
    options, started = ("--epsilon", 0.15, "--minutes", 0.6), time.monotonic()
    printed = harden(digits, tmp_path, *options)
    assert time.monotonic() - started < 120
    profile = Profile(tmp_path)
    assert (profile.manifest.input.size, profile.manifest.default_purifier) == (28, "hardened")
    before, after = (accuracy(load_defence(profile, name), unseen, 0.15) for name in ("none", "hardened"))
    assert after > before + 0.3
    assert re.search(r"^Before \(undefended\) +[\d.]+% +[\d.]+%\nAfter +[\d.]+% +[\d.]+%$", printed, re.MULTILINE)
    curve = [float(share) for share in re.findall(r"^[\d.]+ +[\d.]+% +([\d.]+)%$", printed, re.MULTILINE)]
    assert len(curve) > 5 and curve == sorted(curve, reverse=True)

    weights = (tmp_path / "hardened.safetensors").read_bytes()
    assert "After (dial 0.7)" in harden(digits, tmp_path, *options, "--dial", 0.7)
    assert load_defence(Profile(tmp_path)).dial == 0.7
    assert (tmp_path / "hardened.safetensors").read_bytes() == weights
    with pytest.raises(CallerError, match=r"epsilon was 0\.15"):
        harden(digits, tmp_path, "--epsilon", 0.2, "--minutes", 0.6)


def test_a_resumed_run_equals_an_unbroken_one(unseen, tmp_path):
    def trained(name):
        torch.manual_seed(0)
        defence, examples = Defence(Purifier(28), small_classifier()), unseen[:32].examples(mirror=False)
        recipe = Recipe(0.1, steps=1, batch=4, rate=1e-3, epochs=3)
        AdversarialTraining(defence, examples, examples, recipe).run(tmp_path / name, {})
        return defence.state_dict()

    with interrupted_after(2):
        trained("broken")
    torch.testing.assert_close(trained("broken"), trained("whole"))


@pytest.mark.parametrize(
    ("scores", "weights", "steps"),
    [
        ([20, 50, 48], [1, 2, 3], 1),  # Chance explains the fall, so the later weights stay.
        ([20, 50, 40], [1, 2, 2], 1),
        ([50, 2, 10], [1, 1, 1], 3),
        ([6, 1, 30], [1, 2, 3], 1),  # There was nothing yet to lose.
    ],
)
@torch.no_grad()
def test_the_watch_keeps_the_best_weights_and_undoes_a_collapse(scores, weights, steps):
    network, remaining, seen = nn.Linear(1, 1), iter(scores), []
    watch = Watch(network, 1, lambda _: Margins(torch.ones(100), next(remaining) - torch.arange(100)))
    for number, check in enumerate([lambda: watch.check_if_due(0.4), lambda: watch.check_if_due(0.7), watch.finish], 1):
        network.bias.fill_(number)
        check()
        seen.append(int(network.bias))
    assert (seen, int(watch.steps)) == (weights, steps)


@pytest.fixture(scope="module")
def colours(tmp_path_factory):
    path, labels = tmp_path_factory.mktemp("colours") / "colours.npz", np.arange(24) % 3
    images = np.random.default_rng(0).integers(0, 50, (24, 128, 128, 3)) + 200 * np.eye(3)[labels, None, None]
    np.savez(path, images=images.astype(np.uint8), labels=labels)
    return path


def test_photos_get_a_pretrained_network_that_sees_them_reduced(colours, tmp_path):
    harden(colours, tmp_path, *BRIEF, "--batch", 2)
    profile = Profile(tmp_path)
    assert (profile.manifest.classifier, profile.labels) == ("resnet18.a1_in1k", ["0", "1", "2"])
    assert (profile.manifest.input.size, load_defence(profile).purifier.size) == (128, 112)
    assert load_classifier(profile)(0.1 + 0.8 * torch.eye(3)[..., None, None].expand(3, 3, 128, 128)).argmax(
        1
    ).tolist() == [0, 1, 2]


def test_a_profiles_own_classifier_is_hardened_through_its_purifier(digits, tmp_path):
    base = Profile("digits")
    harden(digits, tmp_path, *BRIEF, "--purifier", "squeeze", profile=base.folder)
    profile = Profile(tmp_path)
    assert (profile.classifier_id, profile.manifest.purifiers["hardened"].kind) == (base.classifier_id, "squeeze")
    assert not torch.equal(*(load_classifier(profile, name).network.head[0].bias for name in ("none", "hardened")))


def test_a_robust_classifier_from_another_profile_is_the_hardened_branch(digits, unseen, tmp_path):
    base = Profile("digits")
    robust = shutil.copytree(base.folder, tmp_path / "robust")
    shutil.copyfile(robust / "hardened.safetensors", robust / "classifier.safetensors")
    only_none = {"purifiers": {"none": base.manifest.purifiers["none"]}, "default_purifier": "none"}
    base.manifest.model_copy(update=only_none).save(robust)
    harden(digits, tmp_path / "out", *BRIEF, "--robust", robust, "--dial", 1, profile=base.folder)
    shutil.rmtree(robust)

    # Later training carries the branch along.
    write_profile(Profile(tmp_path / "out"), tmp_path / "later", {"other": base.manifest.purifiers["jpeg"]})
    later = Profile(tmp_path / "later")
    mixture, images = load_defence(later, "hardened"), in_colour(unseen.images[:8])
    assert isinstance(mixture, Mixture)
    torch.testing.assert_close(mixture.classifier(images), load_defence(base)(images))

    labels = later.folder / "hardened/labels.txt"
    labels.write_text("\n".join("1023456789"))
    with pytest.raises(SetupError, match="'1' is class 0"):
        load_defence(later, "hardened")


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ([], "no image of '3'"),
        (["--purifier", "magic"], "purifiers to train through"),
        (["--purifier", "jpeg", "--size", 16], "Leave out --size"),
        (["--robust", Profile().folder], "has 1000 classes"),
    ],
)
def test_what_cannot_work_is_refused_before_any_training(colours, tmp_path, options, reason):
    with pytest.raises((CallerError, SetupError), match=reason):
        harden(colours, tmp_path, *options, profile="digits")
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("epsilon", ["4", "0", "0.001", "four", "1/0"])
def test_an_epsilon_in_the_wrong_units_is_refused(colours, epsilon):
    result = CliRunner().invoke(cli, ["harden", "--data", str(colours), "--epsilon", epsilon])
    assert result.exit_code == 2 and "4/255" in result.output
