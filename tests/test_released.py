"""What each release stored still opens, whole. `released/` has the JSON that each wrote, without the pixels."""

import json
import math
import shutil
from pathlib import Path

import pytest
import torch

from pixrinse.models.defence import load_defence
from pixrinse.models.evaluation.records import Report
from pixrinse.models.evaluation.report.summary import Tally
from pixrinse.models.loading.weightfiles import save_weights
from pixrinse.models.networks.unet import UNet
from pixrinse.models.profile import Profile
from pixrinse.workers.store.evaluations import Evaluations
from pixrinse.workers.store.files import Store

RELEASES = sorted(Path(__file__).with_name("released").iterdir())
CERTIFIERS = {"0.1.0": None, "0.2.0": "diffusion", "0.3.0": "diffusion-certify"}

each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)


def holds(new, old):
    if isinstance(old, dict):
        return all(holds(new[key], value) for key, value in old.items())
    return all(holds(*pair) for pair in zip(new, old, strict=True)) if isinstance(old, list) else new == old


def opened_whole(record, path):
    return holds(record.model_dump(mode="json"), json.loads(path.read_text()))


@each_release
def test_its_dataset_job_and_report_open(release):
    evaluations = Evaluations(Store(str(release)))
    [job] = evaluations.all()
    folder, dataset = release / "evaluations" / job.id, job.record.spec.dataset
    assert opened_whole(evaluations.datasets.get(dataset), release / "datasets" / dataset / "dataset.json")
    assert opened_whole(job.record, folder / "evaluation.json")
    assert opened_whole(job.progress(), folder / "summary.json")
    assert opened_whole(Report.model_validate_json(job.read("report.json")), folder / "report.json")
    for tallied, stored in zip(Tally(job.plan, job.result).rows, job.progress().results, strict=True):
        assert tallied.ci95 == pytest.approx(stored.ci95, abs=1e-9)  # Its last digits depend on SciPy's version.
        assert tallied.model_copy(update={"ci95": stored.ci95}) == stored, "so an unfinished job could resume"


@each_release
def test_its_profile_keeps_its_meaning_with_the_full_noise(release, profile, tmp_path):
    """The test supplies weights of the shapes that the release had."""
    folder = shutil.copytree(profile.folder, tmp_path / "profile")
    shutil.copy(release / "profile.json", folder)
    save_weights(folder / "pix2pix.safetensors", UNet(32).state_dict(prefix="generator."), {})
    stored = json.loads((release / "profile.json").read_text()) | {"format_version": 2}
    settings = stored["purifiers"]["pix2pix"]["settings"]
    settings.pop("calm", None)
    opened = Profile(folder)
    assert holds(opened.manifest.model_dump(mode="json"), stored)
    assert opened.manifest.certifier == CERTIFIERS[release.name]
    [look] = load_defence(opened).purifier.looks()
    assert look.wiener.sigma[0].item() == pytest.approx(settings["luma_noise"])


def test_a_profile_that_was_trained_with_0_3_0_gives_the_logits_that_it_gave_at_full_noise():
    release = Path(__file__).with_name("released") / "0.3.0"
    defence = load_defence(Profile(release / "trained"))
    shape = defence.purifier.noise_shape
    image = torch.linspace(0, 1, 3 * 64 * 64).view(1, 3, 64, 64)
    noise = torch.arange(float(math.prod(shape))).sin().view(1, *shape)
    expected = json.loads((release / "trained-logits.json").read_text())
    assert defence(image, noise)[0, :20].tolist() == pytest.approx(expected, abs=0.005)
