import json
import shutil
import struct
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from pixrinse.models.attacks.victim import Goal
from pixrinse.models.errors import CallerError
from pixrinse.models.reproduce.data import load_split, other_classes
from pixrinse.models.reproduce.guard.attacks import EPSILON, PAPER_PGD, TRIALS, Pgd, attack
from pixrinse.models.reproduce.guard.digits import surrogate_cnn, train_cnn
from pixrinse.models.reproduce.guard.experiment import QUICK, Contender, _try, reproduce_guard
from pixrinse.models.reproduce.guard.guardian import Guardian
from pixrinse.models.reproduce.stages import Stages
from pixrinse.models.reproduce.tables import Rate

from services import run

CPU = torch.device("cpu")
PIXELS = np.random.default_rng(0).integers(0, 256, (6, 28, 28), dtype=np.uint8)
LABELS = np.arange(6)


@pytest.fixture(scope="module")
def digits(data):
    return load_split("mnist", "train", data, CPU)[:256]


def linear():
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(784, 10))


def test_torchvisions_layout_and_npz_files_give_the_same_split(tmp_path):
    (raw := tmp_path / "vision/MNIST/raw").mkdir(parents=True)
    for part in ("train", "t10k"):
        (raw / f"{part}-images-idx3-ubyte").write_bytes(struct.pack(">4i", 2051, *PIXELS.shape) + PIXELS.tobytes())
        (raw / f"{part}-labels-idx1-ubyte").write_bytes(struct.pack(">2i", 2049, 6) + bytes(LABELS.tolist()))
    np.savez(tmp_path / "mnist-test.npz", images=PIXELS, labels=LABELS)
    ours, theirs = (load_split("mnist", "test", folder, CPU) for folder in (tmp_path, tmp_path / "vision"))
    assert ours.checksum() == theirs.checksum() != ours[1:].checksum()
    assert torch.equal(ours.images[:, 0], torch.from_numpy(PIXELS) / 255)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (None, "Cannot read mnist-test.npz"),
        ({"x": PIXELS}, "Cannot read"),
        ({"images": np.array([{}]), "labels": LABELS}, "Cannot read"),
        ({"images": PIXELS / 255, "labels": LABELS}, "needs uint8"),
        ({"images": PIXELS[:, 1:], "labels": LABELS}, "needs uint8"),
        ({"images": PIXELS, "labels": LABELS + 5}, "one label from 0 to 9"),
        ({"images": PIXELS, "labels": LABELS[1:]}, "one label from 0 to 9"),
    ],
)
def test_bad_data_is_refused_with_the_reason(tmp_path, arrays, message):
    if arrays:
        np.savez(tmp_path / "mnist-test.npz", **arrays)
    with pytest.raises(CallerError, match=message):
        load_split("mnist", "test", tmp_path, CPU)


def test_a_folder_of_another_run_or_of_other_files_is_refused(tmp_path):
    Stages(tmp_path / "run", {"seed": 0}, CPU)
    with pytest.raises(CallerError, match="seed was 0"):
        Stages(tmp_path / "run", {"seed": 1}, CPU)
    with pytest.raises(CallerError, match="not empty"):
        Stages(tmp_path, {"seed": 0}, CPU)


def test_interrupted_training_resumes_to_the_same_weights(digits, tmp_path):
    def trained(name, steps_allowed):
        steps = iter(range(steps_allowed))

        def count_step(network, inputs):
            if next(steps, None) is None:
                raise KeyboardInterrupt

        def build():
            network = surrogate_cnn()
            network.register_forward_pre_hook(count_step)
            return network

        stages = Stages(tmp_path / name, {"seed": 0}, CPU)
        return stages.network("cnn", build, partial(train_cnn, train=digits, epochs=2)).state_dict()

    whole = trained("whole", steps_allowed=4)
    with pytest.raises(KeyboardInterrupt):
        trained("broken", steps_allowed=3)
    torch.testing.assert_close(trained("broken", steps_allowed=2), whole)
    torch.testing.assert_close(trained("broken", steps_allowed=0), whole)


def test_an_interval_is_clopper_and_pearsons():
    assert str(Rate.of(torch.arange(100) < 5)) == "5.00 (1.64-11.28)"


@settings(max_examples=5)
@given(st.integers(0, 2**31), st.booleans())
def test_pgd_keeps_its_budget_and_its_best_restart(digits, seed, targeted):
    torch.manual_seed(seed)
    model, images, labels = linear(), digits.images[:8], digits.labels[:8]

    def loss(method):
        torch.manual_seed(seed)
        attacked = attack(method, model, images, labels, targeted)
        assert (attacked - images).abs().max() <= EPSILON + 1e-6
        assert torch.equal(attacked, attacked.clamp(0, 1))
        return Goal(labels, targeted).loss(model(attacked))

    best, first = loss(PAPER_PGD), loss(Pgd(steps=20, step_size=0.01))
    assert (best >= first - 1e-5).all()
    assert (best > first).any()


def test_reusing_the_true_label_attack_changes_no_answer(digits):
    torch.manual_seed(0)
    model = linear()
    answers = partial(_try, defences={"none": Contender(model, model)}, surrogate=None, test=digits, targets=None)
    known = answers(TRIALS["white-fgsm"], known={})
    reused, afresh = (answers(TRIALS["white-fgsm-predicted"], known=given)["none"] for given in (known, {}))
    assert torch.equal(reused, afresh)
    assert not torch.equal(reused, known["none"])


@settings(max_examples=10)
@given(st.integers(0, 2**31))
def test_no_class_is_its_own_target_or_its_own_stamped_class(seed):
    torch.manual_seed(seed)
    classes, permutation = torch.arange(10), Guardian().permutation
    assert torch.equal(permutation.sort().values, classes)
    assert (permutation != classes).all()
    assert (other_classes(classes) != classes).all()


def test_the_command_writes_its_tables_and_resumes_to_the_same_ones(tmp_path):
    for part in ("train", "test"):
        np.savez(tmp_path / f"mnist-{part}.npz", images=PIXELS[:3], labels=LABELS[:3])
    result = run("reproduce", "diffusion-guard", "--quick", "--data", tmp_path, "--out", tmp_path / "out")
    assert result.returncode == 0, result.stderr
    assert result.stdout.strip() == (tmp_path / "out/results.md").read_text().strip()
    saved = json.loads((tmp_path / "out/results.json").read_text())
    assert saved["tables"][0]["rows"]["AI-Guardian"]["White PGD"]["images"] == 3
    assert saved["tables"][-1]["rows"]["Hardened"]["Adaptive"]["images"] == 3

    resumed = shutil.copytree(tmp_path / "out", tmp_path / "resumed")
    for lost in ("results.json", "pix2pix.safetensors", "guardian.safetensors", "black-fgsm.safetensors"):
        (resumed / lost).unlink()
    reproduce_guard(tmp_path, resumed, QUICK, validation=False, seed=0)
    assert json.loads((resumed / "results.json").read_text()) == saved
    with pytest.raises(CallerError, match="too few"):
        reproduce_guard(tmp_path, resumed, QUICK, validation=True, seed=0)
