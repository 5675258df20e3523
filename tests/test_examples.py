"""The manual's examples that would take minutes or hours. Those marked `tiny` run here, on a tiny model and data."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from manual import PAGES, blocks, commands
from own_models import init, save_onnx, settled, small_network
from PIL import Image
from torch import nn
from typer.testing import CliRunner

from pixrinse.app.cli.main import cli
from pixrinse.models.profile import Profile

from services import ROOT

KINDS = ("sh tiny", "python tiny")
DATA = ("photos/train", "photos/val", "photos/test", "photos-eval", "clean-photos", "digits.npz", "digits-test.npz")
GATE_FAILED = 3
# Added to each command. Of an option that is given twice, the last counts.
FOR_TINY_INPUTS = {
    "evaluate": "--limit 2 --votes 1 --trust-labels",
    "compare": "--trust-labels",
    "calibrate": "--false-alarms 0.1",
    "harden": "--minutes 0.01 --batch 4",
    "train pix2pix": "--minutes 0.01",
    "train classifier": "--minutes 0.01",
}


@pytest.fixture(scope="module")
def workplace(tmp_path_factory):
    """The files that the examples take for granted."""
    folder = tmp_path_factory.mktemp("examples")
    torch.manual_seed(0)
    torch.save(settled(timm.create_model("test_resnet")).state_dict(), folder / "tiny.pth")
    init(folder / "tiny.pth", folder / "mine", {"size": 32}, architecture="test_resnet")
    for name, sample in {"tabby": "cat", "espresso": "coffee"}.items():
        (folder / "photos" / name).mkdir(parents=True)
        photo = Image.open(ROOT / f"models/samples/{sample}.jpg")
        for number in range(8):
            photo.rotate(number).resize((32, 32)).save(folder / f"photos/{name}/{sample}{number or ''}.jpg")
    shutil.copytree(folder / "mine", folder / "pets")
    shutil.copytree(Profile("digits").folder, folder / "standard")
    np.savez(folder / "val.npz", images=np.zeros((10, 28, 28), np.uint8), labels=range(10))
    save_onnx(small_network(nn.Linear(5, 2)), folder / "model.onnx")
    (folder / "labels.txt").write_text("tabby\nespresso\n")
    return folder


def run(settings, words):
    words = ["photos" if word in DATA else word for word in words]
    for command, options in FOR_TINY_INPUTS.items():
        if " ".join(words).startswith(command):
            words += options.split()
    if words[:2] == ["train", "classifier"] and not settings:
        words += ["--model", "test_resnet", "--no-pretrained", "--size", "32"]
    usual = {"PIXRINSE_PROFILE": "mine", "PIXRINSE_HOME": "home", "PIXRINSE_ENGINE": "torch"}
    if words == ["serve"]:  # It would not end. Its profile must at least answer.
        words = ["doctor", "--full"]
    result = CliRunner().invoke(cli, words, env=usual | settings, catch_exceptions=False)
    assert result.exit_code in ((0, GATE_FAILED) if "--fail-under" in words else (0,)), result.output


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, *KINDS)])
def test_the_long_examples_run_on_tiny_inputs(page, workplace, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(workplace, tmp_path / "work"))
    if "released/report.json" in (ROOT / page).read_text():
        run({}, ["evaluate", "photos", "--attack", "pgd", "--attack", "aware", "--out", "released"])
    for kind, code in blocks(page, *KINDS):
        if kind == "python tiny":
            exec(compile(code, page, "exec"), {})
            continue
        for settings, (program, *words) in commands(code):
            assert Path(program).name == "pixrinse"
            run(settings, words)
