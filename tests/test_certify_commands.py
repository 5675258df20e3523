"""`calibrate`, `certify` and `evaluate --certify`, on a small profile with a real ResNet-18."""

import json
import shutil

import pytest
from linear import write_profile
from typer.testing import CliRunner

from pixrinse.app.cli.main import cli
from pixrinse.models.profile import Profile

from services import CAT, COFFEE, ESPRESSO

SIGMA = 0.05


@pytest.fixture(scope="module")
def folder(tmp_path_factory, profile, data):
    folder = tmp_path_factory.mktemp("commands")
    (folder / "photos").mkdir()
    for path in sorted((data / "photos-train").glob("*.jpg"))[:20]:
        shutil.copy(path, folder / "photos")
    write_profile(folder / "small", size=128, sigma=SIGMA, labels="\n".join(profile.labels))
    return folder


@pytest.fixture
def run(folder, monkeypatch):
    """In this process, which has paid for importing torch already."""

    def run(command, profile="small"):
        settings = {"HOME": "home", "ENGINE": "torch", "SECRET": "fixed", "PROFILE": profile}
        env = {f"PIXRINSE_{name}": value for name, value in settings.items()}
        return CliRunner().invoke(cli, command, env=env)

    monkeypatch.chdir(folder)
    return run


def test_a_calibrated_copy_detects_and_certifies_in_an_evaluation(run, folder):
    before = Profile("small").fingerprint
    result = run("calibrate photos --purifier diffusion --false-alarms 0.25 --out copy")
    assert (result.exit_code, Profile("small").fingerprint) == (0, before), result.exception
    attack = "--purifier diffusion --attack pgd,steps=3,epsilon=2/255"
    result = run(f"evaluate photos {attack} --limit 7 --batch 3 --certify --certify-samples 20", "copy")
    assert result.exit_code == 0, result.exception

    report = json.loads((folder / "report/report.json").read_text())
    clean, attacked = report["results"]
    assert clean["flagged"] < attacked["detection_rate"]
    right = sum(v["class_id"] == label for v, label in zip(report["certificates"], report["labels"], strict=True))
    assert report["certified"]["curve"][0]["accuracy"] == right / 7 > 0
    page = (folder / "report/report.html").read_text()
    assert all(f"<h2>{heading}</h2>" in page for heading in ("Detection", "Certified accuracy"))


def test_an_evaluation_may_only_certify(run, folder):
    result = run("evaluate photos --limit 3 --certify --certify-samples 10 --images --out alone")
    assert result.exit_code == 0, result.exception
    report = json.loads((folder / "alone/report.json").read_text())
    assert ({row["attack"] for row in report["results"]}, len(report["certificates"])) == ({"clean"}, 3)


@pytest.mark.parametrize(
    ("command", "source", "cause"),
    [
        ("calibrate photos", "default", "--out"),
        ("calibrate photos --purifier none", "small", "wiener, strong, diffusion"),
        ("calibrate photos --out photos", "small", "new or empty"),
        ("certify photos --purifier wiener", "small", "strong or diffusion"),
        ("certify photos --alpha 2", "small", "alpha"),
    ],
)
def test_a_mistake_is_named(run, command, source, cause):
    result = run(command, source)
    assert result.exit_code != 0
    assert cause in f"{result.exception} {result.output}"


def test_certify_gives_a_line_for_each_file(run, folder):
    (folder / "broken.jpg").write_bytes(CAT[:999])
    (folder / "coffee.jpg").write_bytes(COFFEE)
    result = run("certify broken.jpg coffee.jpg --samples 30 --json")
    broken, coffee = map(json.loads, result.stdout.splitlines())
    assert (result.exit_code, broken["error"]["code"]) == (1, "corrupt_image")
    assert (coffee["class_id"], coffee["samples"], coffee["sigma"]) == (ESPRESSO, 30, SIGMA)
