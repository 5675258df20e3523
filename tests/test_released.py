"""What each release stored still opens, whole. `released/` has the JSON that each wrote, without the pixels."""

import json
import shutil
from pathlib import Path

import pytest

from pixrinse.models.defence import load_defence
from pixrinse.models.evaluation.records import Report
from pixrinse.models.evaluation.report.summary import Tally
from pixrinse.models.profile import Profile
from pixrinse.workers.store.evaluations import Evaluations
from pixrinse.workers.store.files import Store

RELEASES = sorted(Path(__file__).with_name("released").iterdir())

pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)


def holds(new, old):
    if isinstance(old, dict):
        return all(holds(new[key], value) for key, value in old.items())
    return all(holds(*pair) for pair in zip(new, old, strict=True)) if isinstance(old, list) else new == old


def opened_whole(record, path):
    return holds(record.model_dump(mode="json"), json.loads(path.read_text()))


def test_its_dataset_job_and_report_open(release):
    evaluations = Evaluations(Store(str(release)))
    [job] = evaluations.all()
    folder, dataset = release / "evaluations" / job.id, job.record.spec.dataset
    assert opened_whole(evaluations.datasets.get(dataset), release / "datasets" / dataset / "dataset.json")
    assert opened_whole(job.record, folder / "evaluation.json")
    assert opened_whole(job.progress(), folder / "summary.json")
    assert opened_whole(Report.model_validate_json(job.read("report.json")), folder / "report.json")
    assert Tally(job.plan, job.result).rows == job.progress().results, "so an unfinished job could resume"


def test_its_profile_keeps_its_meaning(release, profile, tmp_path):
    """With today's weights, which have the same shapes."""
    folder = shutil.copytree(profile.folder, tmp_path / "profile")
    shutil.copy(release / "profile.json", folder)
    assert opened_whole(Profile(folder).manifest, release / "profile.json")
    assert load_defence(Profile(folder)).purifier.calm == 1
