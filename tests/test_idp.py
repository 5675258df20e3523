"""The IDP reproduction, on a tiny network."""

import json
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pixrinse.app.cli.commands.reproduce_idp import DefenceName
from pixrinse.models.errors import CallerError
from pixrinse.models.loading.weightfiles import load_weights
from pixrinse.models.reproduce.data import Split, load_split
from pixrinse.models.reproduce.idp.experiment import reproduce_idp
from pixrinse.models.reproduce.idp.plan import PLANS
from pixrinse.models.reproduce.idp.report import TITLES, Measurements
from pixrinse.models.training.supervised import augment

TINY = replace(
    PLANS["mnist"],
    model="test_resnet",
    pretrained=False,
    size=32,
    seen=480,
    batch=16,
    pool=32,
    pool_steps=1,
    upset_images=2,
    test_images=12,
    steps=4,
    adaptive_images=4,
    draws=1,
)


@pytest.fixture(scope="module")
def digits(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("digits")
    for part, count in {"train": 480, "test": 12}.items():
        with np.load(data / f"mnist-{part}.npz") as arrays:
            np.savez(folder / f"mnist-{part}.npz", **{key: arrays[key][:count] for key in arrays})
    return folder


@pytest.fixture(scope="module")
def finished(digits, tmp_path_factory):
    out = tmp_path_factory.mktemp("idp")
    return out, reproduce_idp(TINY, digits, out)


def test_every_defence_meets_every_attack(finished):
    out, results = finished
    pgd, _, accuracy, _, tsne = results.tables
    assert list(pgd.rows) == list(accuracy.rows) == [title for name, title in TITLES.items() if name != "ddpm"]
    assert {*DefenceName} == TITLES.keys() - {"undefended"}
    assert all(list(cells) == ["FGSM", "I-FGSM", "DeepFool", "UPSET"] for cells in accuracy.rows.values())
    assert pgd.rows["Undefended"]["Clean"].value > pgd.rows["Undefended"]["Undefended classifier"].value
    assert len(json.loads((out / "results.json").read_text())["tables"]) == 5
    circles = ElementTree.parse(out / "tsne.svg").findall(".//{*}circle")
    assert len(circles) == len(tsne.rows) * 4 * TINY.test_images


@pytest.mark.parametrize(("attack", "levels"), {"FGSM": 51, "I-FGSM": 51, "UPSET": 25, "PGD": 76}.items())
def test_each_attack_uses_its_budget_and_no_more(finished, digits, attack, levels):
    clean = load_split("mnist", "test", digits, torch.device("cpu")).images
    attacked = load_weights(finished[0] / f"test-{attack}.safetensors")[0]["values"]
    assert attacked.shape == clean.shape
    assert (attacked - 255 * clean).round().abs().max() == levels


def test_a_run_resumes_and_refuses_other_settings(finished, digits):
    out, results = finished
    written = (out / "undefended.safetensors").stat().st_mtime_ns
    lost = out / "ours-PGD.safetensors"
    logits = load_weights(lost)[0]
    lost.unlink()
    # The last table is left out: t-SNE magnifies the last bit of a logit.
    assert reproduce_idp(TINY, digits, out, ["nl-means"]).tables[:-1] == results.tables[:-1]
    torch.testing.assert_close(load_weights(lost)[0], logits, atol=1e-4, rtol=0)
    assert (out / "undefended.safetensors").stat().st_mtime_ns == written
    with pytest.raises(CallerError, match="steps was 4"):
        reproduce_idp(replace(TINY, steps=5), digits, out)


def test_recovery_counts_only_the_images_that_an_attack_turned():
    def says(*classes):
        return torch.eye(2)[list(classes)]

    def defence(clean, attacked):
        return {"clean": clean} | dict.fromkeys(["PGD", "own", "FGSM"], attacked)

    test = Split(torch.zeros(4, 1, 2, 2), torch.zeros(4).long())
    logits = {
        "undefended": defence(says(0, 0, 0, 1), says(0, 1, 1, 1)),
        "paper": defence(says(0, 0, 0, 0), says(0, 0, 1, 1)),
    }
    pgd, recovery, *_ = Measurements(TINY, test, {"FGSM": test.images + 0.2}, logits).tables()
    rate = recovery.rows[TITLES["paper"]]["FGSM"]
    assert (rate.value, rate.images) == (0.5, 2)
    assert pgd.rows[TITLES["paper"]]["Kept, undefended"] == 0.667


@given(st.integers(8, 40))
def test_most_augmented_images_keep_their_pixel_values(size):
    torch.manual_seed(size)
    varied = augment(torch.randint(2, (64, 1, size, size)).float(), mirror=True)
    assert 0.4 < ((varied - varied.round()).abs().amax((1, 2, 3)) < 1e-3).float().mean() < 0.9
