"""`pixrinse evaluate` and `compare` as a CI job runs them, on a real classifier that is small enough to be quick."""

import csv
import io
import json
import os
import shutil
import zipfile
from xml.etree import ElementTree

import numpy as np
import pytest
import timm
import torch
from markdown_it import MarkdownIt
from typer.testing import CliRunner

from pixrinse.app.cli.main import cli
from pixrinse.models.datasets.importing import import_dataset
from pixrinse.models.defence import load_defence
from pixrinse.models.errors import CallerError
from pixrinse.models.evaluation.full_size import resizer
from pixrinse.models.evaluation.harness import Harness
from pixrinse.models.evaluation.spec import EvaluationSpec
from pixrinse.models.evaluation.suite import resolve
from pixrinse.models.geometry import Geometry
from pixrinse.models.images import decode
from pixrinse.models.loading.weightfiles import save_weights
from pixrinse.models.networks.classifier import Classifier
from pixrinse.models.profile import Profile
from pixrinse.models.tensors import to_images, to_pixels

from pictures import cat, save

COLOURS = {
    "red": (110, 30, 30),
    "green": (30, 110, 30),
    "blue": (30, 30, 110),
    "grey": (70, 70, 70),
    "cyan": (0, 99, 99),
}
LABELS = [number % 4 for number in range(16)]
NAMES = [f"{number:02}.png" for number in range(15)] + ["[x](y)|<b>\x07.png"]
GEOMETRY = Geometry(size=32, resize=36)


def write_profile(folder, purifier):
    """Its classifier has random features, and answers with the colour whose features are nearest."""
    folder.mkdir()
    torch.manual_seed(0)
    network = timm.create_model("test_resnet", num_classes=len(COLOURS)).eval()
    head, network.fc = network.fc, torch.nn.Identity()
    plain = torch.tensor(list(COLOURS.values())).view(-1, 3, 1, 1).expand(-1, 3, 32, 32) / 255
    with torch.no_grad():
        centres = Classifier(network)(plain)
        head.weight[:], head.bias[:] = centres, -centres.square().sum(1) / 2
    network.fc = head
    save_weights(folder / "classifier.safetensors", network.state_dict(), {})
    (folder / "labels.txt").write_text("\n".join(COLOURS))
    manifest = {
        "format_version": 1,
        "name": "colours",
        "version": folder.name,
        "classifier": "test_resnet",
        "classifier_weights": "classifier.safetensors",
        "labels": "labels.txt",
        "input": GEOMETRY.model_dump(),
        "purifiers": {"none": {"kind": "none"}, "squeeze": purifier},
        "default_purifier": "squeeze",
    }
    (folder / "profile.json").write_text(json.dumps(manifest))


@pytest.fixture(scope="module")
def profiles(tmp_path_factory):
    folder = tmp_path_factory.mktemp("profiles")
    write_profile(folder / "good", {"kind": "squeeze", "settings": {"bits": 6}})
    write_profile(folder / "ruinous", {"kind": "squeeze", "settings": {"bits": 1}})
    return folder


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("PIXRINSE_")]:
        monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photos").mkdir()
    rng = np.random.default_rng(0)
    for name, label in zip(NAMES, LABELS, strict=True):
        pixels = [*COLOURS.values()][label] + rng.integers(-2, 3, (50, 70, 3))
        (tmp_path / "photos" / name).write_bytes(save(pixels.astype(np.uint8)))
    label_with(LABELS)


def label_with(labels):
    with open("photos/val.json", "w") as file:  # noqa: PTH123
        json.dump(dict(zip(NAMES, labels, strict=True)), file)


@pytest.fixture
def pixrinse(profiles, tmp_path):
    def run(command, profile="good"):
        settings = {"PROFILE": profiles / profile, "HOME": tmp_path / "home", "ENGINE": "torch"}
        return CliRunner().invoke(cli, command.split(), env={f"PIXRINSE_{k}": str(v) for k, v in settings.items()})

    return run


def failures(path="report/report.xml"):
    return [failure.get("message") for failure in ElementTree.parse(path).iter("failure")]


def test_a_gate_that_passes_says_what_it_read_and_writes_every_form(pixrinse, tmp_path):
    result = pixrinse("evaluate photos --no-attacks --fail-under 0.9 --name nightly")
    assert result.exit_code == 0, result.exception
    assert "16 images, with labels from val.json" in result.stderr and "red (4)" in result.stderr
    report = json.loads((tmp_path / "report/report.json").read_text())
    assert [(row["attack"], row["engine"]) for row in report["results"]] == [("clean", "torch fp32 cpu")] * 2
    assert (report["spec"]["name"], report["provenance"]["profile_name"]) == ("nightly", "colours")
    assert [(entry["images"], entry["clean"]["squeeze"]) for entry in report["by_class"]] == [(4, 1)] * 4
    assert failures() == []
    assert "The gate passed" in (tmp_path / "report/report.md").read_text()


@pytest.mark.parametrize(("shift", "advice"), [(1, "first_index"), (2, "chance")])
def test_wrong_labels_fail_the_job_before_any_attack(pixrinse, tmp_path, monkeypatch, shift, advice):
    label_with([(label + shift) % (4 if shift > 1 else 5) for label in LABELS])
    monkeypatch.setattr(Harness, "_craft", lambda *_: pytest.fail("An attack ran."))
    result = pixrinse("evaluate photos --attack fgsm --fail-under 0.01")
    assert advice in str(result.exception) and "--trust-labels" in str(result.exception)
    assert failures() == [str(result.exception)]
    assert [path.name for path in (tmp_path / "report").iterdir()] == ["report.xml"]


def test_the_advice_on_labels_can_be_followed(pixrinse):
    label_with([label + 1 for label in LABELS])
    assert pixrinse("evaluate photos --no-attacks --first-index 1 --fail-under 1").exit_code == 0
    trusted = pixrinse("evaluate photos --no-attacks --trust-labels")
    assert (trusted.exit_code, "No verdict" in trusted.stdout) == (0, True)


def test_a_gate_passes_on_unlabelled_or_suspect_data_only_if_told_to(pixrinse, tmp_path):
    command = "evaluate photos --no-attacks --fail-under 0"
    assert pixrinse(f"{command} --labels-from none").exit_code == 3
    assert "--allow-unlabelled" in failures()[0]
    assert pixrinse(f"{command} --labels-from none --allow-unlabelled").exit_code == 0
    label_with([(label + 2) % 4 for label in LABELS])
    assert pixrinse(f"{command} --limit 1").exit_code == 3, "one image is too few to fail the job"
    assert pixrinse(f"{command} --limit 1 --trust-labels").exit_code == 0


def test_a_planted_regression_is_caught_and_another_seed_is_not(pixrinse, tmp_path):
    command = "evaluate photos --attack pgd,steps=2,epsilon=12/255"
    assert pixrinse(f"{command} --out old").exit_code == 0
    assert pixrinse(f"{command} --seed 1 --baseline old/report.json --out again").exit_code == 0
    assert pixrinse(f"{command} --baseline old", "ruinous").exit_code == 3
    assert "A regression" in failures()[0]

    compared = pixrinse("compare old report --json")
    comparison = json.loads(compared.stdout)
    assert (compared.exit_code, comparison["changed"][0]["purifier"]) == (3, "squeeze")
    assert "from good to ruinous" in " ".join(comparison["notes"])
    assert pixrinse("compare report old").exit_code == 0, "an improvement"

    page = (tmp_path / "report/report.html").read_text()
    assert 'class="worse"' in page and 'class="holds"' not in page
    table = list(csv.DictReader(io.StringIO((tmp_path / "report/report.csv").read_text("utf-8-sig"))))
    assert [row["threat"] for row in table if row["attack"] == "worst_case"] == ["classifier"] * 2 + ["all"] * 2


def test_names_stay_text_in_the_summary(pixrinse, tmp_path):
    shutil.rmtree("photos")
    (tmp_path / "photos/red").mkdir(parents=True)
    (tmp_path / "photos/red" / NAMES[-1]).write_bytes(save(np.full((9, 9, 3), COLOURS["blue"], np.uint8)))
    assert pixrinse("evaluate photos --no-attacks --name <i>*x*").exit_code == 0
    html = MarkdownIt().enable("table").render((tmp_path / "report/report.md").read_text())
    assert "<td>[x](y)|&lt;b&gt; .png</td>" in html and "&lt;i&gt;*x*</h2>" in html
    assert ElementTree.parse("report/report.xml").getroot().get("name") == "<i>*x*"


def test_runs_on_other_images_or_fewer_attacks_are_not_compared(pixrinse, tmp_path):
    pixrinse("evaluate photos --attack fgsm --out old")
    for options, cause in [("--no-attacks", "lacks classifier fgsm"), ("--attack fgsm --limit 8", "share 8")]:
        assert cause in str(pixrinse(f"evaluate photos {options} --baseline old").exception)
    shutil.copy("photos/04.png", "photos/00.png")
    assert "not the same files" in str(pixrinse("evaluate photos --attack fgsm --baseline old").exception)
    assert "not the report.json" in str(pixrinse("compare old/report.csv old").exception)


def test_a_failed_run_keeps_its_shards_and_says_how_long_the_rest_will_take(pixrinse, tmp_path, monkeypatch):
    shards, run_shard = [], Harness.run

    def failing_once(harness, shard):
        shards.append(shard)
        if shards == [0, 1, 2]:
            raise MemoryError
        return run_shard(harness, shard)

    monkeypatch.setattr(Harness, "run", failing_once)
    monkeypatch.setattr("pixrinse.app.cli.evaluate.WORTH_TIMING_S", 0)
    assert "MemoryError" in str(pixrinse("evaluate photos --attack fgsm").exception)
    resumed = pixrinse("evaluate photos --attack fgsm")
    assert (resumed.exit_code, shards) == (0, [0, 1, 2, 2, 3])
    assert resumed.stderr.index("for 16 images") < resumed.stderr.index("%|")
    assert not list(tmp_path.glob("report/.unfinished*"))


def test_a_full_size_attack_is_scored_on_the_file_that_it_saves(pixrinse, profiles, tmp_path):
    result = pixrinse("evaluate photos --attack pgd,full_size,epsilon=40/255 --purifier none --limit 4 --images")
    assert result.exit_code == 0, result.exception
    attacked = json.loads((tmp_path / "report/report.json").read_text())["results"][1]
    assert (attacked["linf_max"], attacked["accuracy"] < 1) == (pytest.approx(40 / 255), True)
    archive, defence = zipfile.ZipFile("report/attacked.zip"), load_defence(Profile(profiles / "good"), "none")
    rows = [
        row for row in csv.DictReader(io.StringIO(archive.read("predictions.csv").decode("utf-8-sig"))) if row["file"]
    ]
    assert len(rows) == 4
    for row in rows:
        upload = archive.read(row["file"])
        assert (int.from_bytes(upload[16:20]), int.from_bytes(upload[20:24])) == (70, 50)
        logits = defence(to_images(torch.tensor(decode(upload, GEOMETRY)[None])))
        assert logits.argmax() == int(row["prediction"])


@pytest.mark.parametrize("fit", ["crop", "squash", "pad"])
@pytest.mark.parametrize("shape", [(32, 32), (20, 45), (301, 250)])
def test_the_attacks_resize_is_the_decoders(fit, shape):
    geometry, photo = Geometry(size=32, resize=36, fit=fit, rounding="nearest", fill=(9, 99, 199)), cat().resize(shape)
    resized = resizer(*shape, geometry, torch.device("cpu"))(to_images(torch.tensor(np.array(photo)[None])))
    assert np.abs(to_pixels(resized)[0].astype(int) - decode(save(photo), geometry)).max() <= 2


def test_a_dataset_without_its_files_cannot_be_attacked_at_full_size(profiles, tmp_path):
    profile = Profile(profiles / "good")
    kept, lost = (import_dataset(tmp_path / "photos", profile, io.BytesIO(), None, f) for f in (io.BytesIO(), None))
    for dataset, count in [(kept, 1), (lost, 0)]:
        suite = resolve(EvaluationSpec(dataset="", attacks=None), profile, dataset).attacks
        assert sum(attack.full_size for attack in suite) == count
    with pytest.raises(CallerError, match="Upload it again"):
        resolve(EvaluationSpec(dataset="", attacks=[{"name": "pgd", "full_size": True}]), profile, lost)
