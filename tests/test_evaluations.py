"""The admin API and `pixrinse evaluate`, with real models. Tests that take `http` run on both transports."""

import csv
import io
import json
import shutil
import zipfile

import psutil
import pytest

from pictures import cat, save, zipped
from services import ADMIN, CAT, COFFEE, eventually, headers_only, problem, run

TAG, FORMULA = "<img src=x onerror=alert(1)>.jpg", "=1+1.jpg"
FILES = {TAG: CAT, FORMULA: COFFEE, "third.jpg": CAT, "broken.jpg": CAT[:999]}
LABELS = {"labels.csv": f"{TAG},285\n{FORMULA},espresso\nthird.jpg,285"}
ENDLESS = [{"name": "pgd", "steps": 100_000}]


def upload(http, files):
    response = http.post("/admin/datasets", files={"file": zipped(files)}, headers=ADMIN)
    assert response.status_code == 201, response.text
    return response.json()


def submit(http, files=FILES | LABELS, **spec):
    response = http.post("/admin/evaluations", json={"dataset": upload(http, files)["id"]} | spec, headers=ADMIN)
    assert (response.status_code, response.json().get("status")) in [(202, "queued"), (202, "running")], response.text
    return f"/admin/evaluations/{response.json()['id']}"


def wait(http, path, until=lambda job: job["status"] not in ("queued", "running")):
    return eventually(lambda: until(job := http.get(path, headers=ADMIN).json()) and job, 300)


@pytest.fixture(scope="session")
def finished(http):
    attacks = [
        {"name": "pgd", "epsilon": "8/255", "steps": 10},
        {"name": "I-FGSM", "threat": "transfer", "steps": 2},
        {"name": "pgd", "threat": "adaptive", "norm": "l2", "epsilon": 2, "steps": 2, "draws": 2, "targeted": True},
        {"name": "upset", "steps": 1},
    ]
    path = submit(http, purifiers=["none", "pix2pix", "jpeg"], attacks=attacks, votes=3)
    job = wait(http, path)
    assert (job["status"], job["progress"]) == ("finished", 1), job["error"]
    return path, job


def test_a_job_gives_a_row_for_each_attack_and_purifier(finished):
    rows = {(row["attack"], row["threat"], row["purifier"]): row for row in finished[1]["results"]}
    assert len(rows) == 15
    assert "only the stock weights" in " ".join(finished[1]["warnings"])
    assert all(row["images"] == 3 and row["ci95"][0] <= row["accuracy"] <= row["ci95"][1] for row in rows.values())
    assert (rows["clean", None, "none"]["accuracy"], rows["pgd", "classifier", "none"]["accuracy"]) == (1, 0)
    assert rows["pgd", "classifier", "jpeg"]["linf_max"] == pytest.approx(8 / 255)
    assert 1 < rows["pgd", "adaptive", "pix2pix"]["l2_mean"] <= 2
    assert [rows["pgd", "adaptive", name]["gradient"] for name in ("pix2pix", "jpeg")] == ["exact", "bpda"]
    assert [rows["clean", None, name]["draws"] for name in ("pix2pix", "jpeg")] == [3, 1]


def test_downloaded_images_get_from_classify_the_labels_in_the_report(http, finished):
    archive = zipfile.ZipFile(io.BytesIO(http.get(f"{finished[0]}/images", headers=ADMIN).content))
    rows = [
        row for row in csv.DictReader(io.StringIO(archive.read("predictions.csv").decode("utf-8-sig"))) if row["file"]
    ]
    assert len(rows) == 36
    assert {row["source"] for row in rows} == {TAG, f"'{FORMULA}", "third.jpg"}
    for row in rows:
        answer = http.post(f"/classify?purifier={row['purifier']}", content=archive.read(row["file"]), headers=ADMIN)
        assert answer.json()["class_id"] == int(row["prediction"])


def test_the_detection_figures_are_those_of_classify(http, finished):
    archive = zipfile.ZipFile(io.BytesIO(http.get(f"{finished[0]}/images", headers=ADMIN).content))
    files = [("file", archive.read(name)) for name in archive.namelist() if name.startswith("01-")]
    answers = http.post("/classify/batch?detect=true", files=files, headers=ADMIN).json()["results"]
    flags = [answer["suspicious"] for answer in answers]
    rows = {row["purifier"]: row for row in finished[1]["results"] if row["step"] == 1}
    assert rows["pix2pix"]["flagged"] == sum(flags) / 3 > 0.5
    assert rows["jpeg"]["flagged"] is None


def test_the_json_and_csv_reports_agree_and_record_how_they_were_made(http, finished):
    path, job = finished
    report = http.get(f"{path}/report?format=json", headers=ADMIN).json()
    table = csv.DictReader(
        io.StringIO(http.get(f"{path}/report?format=csv", headers=ADMIN).content.decode("utf-8-sig"))
    )
    assert report["results"] == job["results"]
    assert [float(row["accuracy"]) for row in table] == [row["accuracy"] for row in job["results"] + job["worst_case"]]
    assert report["provenance"]["weights_sha256"].keys() == {
        "resnet50.a1_in1k",
        "resnet18.a1_in1k",
        "pix2pix.safetensors",
        "pix2pix-classifier.safetensors",
    }
    assert (report["format_version"], report["spec"]["seed"], report["reference"]) == (1, 0, "labels")
    assert len(report["embedding"]["clusters"]) == 4


def test_the_page_stands_alone_in_a_browser_and_names_stay_text(http, finished, browser, tmp_path):
    (tmp_path / "report.html").write_bytes(http.get(f"{finished[0]}/report", headers=ADMIN).content)
    with browser.new_page() as page:
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.set_viewport_size({"width": 390, "height": 800})
        page.goto((tmp_path / "report.html").as_uri())
        assert {TAG, FORMULA} <= set(page.locator("code").all_inner_texts())
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 100)")
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        assert page.locator("#results tbody tr").count() == 15
        assert page.locator("svg").count() == 8
    assert [url for url in requests if not url.startswith("data:")] == [(tmp_path / "report.html").as_uri()]


def test_a_finished_job_is_compared_gated_and_sets_the_next_estimate(http, finished):
    path, job = finished
    comparison = http.get(f"{path}/comparison", params={"baseline": job["id"]}, headers=ADMIN).json()
    assert (comparison["regressed"], comparison["changed"], len(comparison["rows"])) == (False, [], 18)
    assert b"worst-case accuracy of jpeg" in http.get(f"{path}/report?format=junit&fail_under=1", headers=ADMIN).content
    assert "Recommendation" in http.get(f"{path}/report?format=markdown", headers=ADMIN).text
    estimate = http.post("/admin/evaluations/estimate", json=job["spec"], headers=ADMIN).json()
    assert (estimate["images"], estimate["measured"]) == (3, True)
    clean = wait(http, submit(http, attacks=[], name="clean only"))
    assert (clean["spec"]["name"], {row["attack"] for row in clean["results"]}) == ("clean only", {"clean"})
    refused = http.get(f"/admin/evaluations/{clean['id']}/comparison?baseline={job['id']}", headers=ADMIN)
    problem(refused, 422, "not_comparable")


def test_datasets_are_listed_and_deleted(http):
    dataset = upload(http, FILES)
    assert (dataset["images"], dataset["labelled"]) == (3, False)
    assert dataset["skipped"] == [{"name": "broken.jpg", "reason": "The JPEG file is truncated or corrupt."}]
    assert dataset in http.get("/admin/datasets", headers=ADMIN).json()
    assert http.delete(f"/admin/datasets/{dataset['id']}", headers=ADMIN).status_code == 204
    for name in (dataset["id"], "%2e%2e"):
        problem(http.delete(f"/admin/datasets/{name}", headers=ADMIN), 404, "not_found")


def test_a_refused_dataset_leaves_nothing_behind(embedded):
    before = set(embedded.folder.rglob("*"))
    response = embedded.http.post("/admin/datasets", files={"file": zipped(FILES | {"../x": CAT})}, headers=ADMIN)
    problem(response, 422, "unsafe_archive")
    assert set(embedded.folder.rglob("*")) == before
    assert headers_only(embedded.http.base_url, "/admin/datasets", ADMIN | {"Content-Length": 2**33}) == 413


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"attacks": [{"name": "pgd", "epsilon": 8}]}, "8/255"),
        ({"attacks": [{"name": "pgd", "epsilon": "1/0"}]}, "fraction"),
        ({"attacks": [{"name": "pgd", "epsilon": "nan"}]}, "epsilon"),
        ({"attacks": [{"name": "pgd", "epsilon": 0.001}]}, "rounding"),
        ({"attacks": [{"name": "soap"}]}, "deepfool"),
        ({"attacks": [{"name": "pgd", "threat": "white"}]}, "adaptive"),
        ({"attacks": [{"name": "deepfool", "targeted": True}]}, "not targeted"),
        ({"attacks": [{"name": "fgsm", "norm": "l2"}]}, "only in linf"),
        ({"attacks": [{"name": "pgd", "threat": "transfer", "surrogate": "resnet50.a1_in1k"}]}, "differ"),
        ({"attacks": [{"name": "upset"}], "limit": 1}, "two images"),
        ({"purifiers": ["soap"]}, "pix2pix"),
        ({"dataset": "nothing"}, "no dataset"),
        ({"limt": 3}, "limt"),
        ({"batch": 0}, "batch"),
        ({"certify": {"purifier": "pix2pix"}}, "kind diffusion"),
        ({"certify": {"radii": [-1]}}, "radii"),
    ],
)
def test_a_bad_specification_is_refused_at_submission(embedded, spec, cause):
    spec = {"dataset": upload(embedded.http, FILES)["id"]} | spec
    response = embedded.http.post("/admin/evaluations", json=spec, headers=ADMIN)
    assert (response.status_code, cause in response.json()["detail"]) == (422, True), response.text


def test_the_default_suite_covers_every_threat(embedded):
    job = embedded.http.post(f"{submit(embedded.http)}/cancel", headers=ADMIN).json()
    assert {attack["threat"] for attack in job["spec"]["attacks"]} == {"transfer", "classifier", "query", "adaptive"}
    assert job["spec"]["purifiers"] == ["none", "pix2pix"]


def test_cancelling_frees_the_worker_in_the_middle_of_an_attack(http):
    path = submit(http, attacks=ENDLESS)
    job = wait(http, path, lambda job: job["eta_seconds"])
    problem(http.get(f"{path}/report", headers=ADMIN), 409, "not_finished")
    problem(http.delete(f"/admin/datasets/{job['spec']['dataset']}", headers=ADMIN), 409, "in_use")
    assert http.post(f"{path}/cancel", headers=ADMIN).json()["status"] == "cancelled"
    failed = wait(http, submit(http, attacks=[{"name": "fgsm", "threat": "transfer", "surrogate": "no_such_model"}]))
    assert (failed["status"], failed["error"]) == ("failed", "timm has no model named 'no_such_model'.")
    listed = {entry["id"]: entry["status"] for entry in http.get("/admin/evaluations", headers=ADMIN).json()}
    assert listed[job["id"]] == "cancelled"
    assert http.delete(path, headers=ADMIN).status_code == 204
    problem(http.get(path, headers=ADMIN), 404, "not_found")


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["embedded", "distributed"])
def test_a_job_resumes_after_everything_is_killed_and_its_report_outlives_redis(deployment, mode):
    def start():
        if mode == "embedded":
            return deployment.client(deployment.start("serve"))
        deployment.start_redis()
        for _ in range(2):
            deployment.start("worker", "--jobs")
        return deployment.client(deployment.start("gateway"), ready=False)

    def kill_everything():
        for process in deployment.processes:
            if process.popen.poll() is None:
                for member in [parent := psutil.Process(process.popen.pid), *parent.children(recursive=True)]:
                    member.kill()
                process.popen.wait()

    http = start()
    files = {f"{size}.png": save(cat().resize((size, size))) for size in range(100, 109)}
    path = submit(http, files, attacks=[{"name": "fgsm"}], purifiers=["pix2pix"], votes=1, batch=2)
    shards = deployment.folder / "home/store" / path.removeprefix("/admin/") / "shards"
    eventually(lambda: len(list(shards.glob("[0-9]*"))) >= 2, 120)
    kill_everything()
    kept = {file: file.stat().st_mtime_ns for file in shards.glob("[0-9]*")}
    assert len(kept) < 10

    job = wait(start(), path)
    assert [row["images"] for row in job["results"]] == [9, 9]
    assert "no labels" in " ".join(job["warnings"])
    assert kept == {file: file.stat().st_mtime_ns for file in kept}
    kill_everything()
    alone = deployment.client(deployment.start("gateway" if mode == "distributed" else "serve"), ready=False)
    assert alone.get(f"{path}/report", headers=ADMIN).status_code == 200


def test_a_job_worker_with_another_secret_says_so(deployment):
    deployment.start_redis()
    worker = deployment.start("worker", "--jobs", secret="one")
    http = deployment.client(deployment.start("gateway", secret="another"), ready=False)
    assert "PIXRINSE_SECRET" in wait(http, submit(http))["error"]
    assert worker.stop() == 0


@pytest.mark.parametrize("remote", [False, True])
def test_the_command_writes_reports_and_fails_under_its_threshold(embedded, tmp_path, remote):
    zipfile.ZipFile(io.BytesIO(zipped(FILES | LABELS))).extractall(tmp_path / "photos")
    where = ["--url", embedded.http.base_url] if remote else []
    options = ["--attack", "pgd,steps=5,epsilon=8/255", "--purifier", "none", "--fail-under", 0.5, "--images"]
    settings = {key: embedded.settings[key] for key in ("home", "admin_token")}
    result = run("evaluate", tmp_path / "photos", "--out", tmp_path / "out", *options, *where, **settings)
    assert result.returncode == 3, result.stderr
    assert all(text in result.stderr for text in ("Skipped 'broken.jpg'", "100%", "is under 50.0%"))
    assert "worst case" in result.stdout
    assert {path.name for path in (tmp_path / "out").iterdir()} == {
        "report.html",
        "report.json",
        "report.csv",
        "report.xml",
        "report.md",
        "attacked.zip",
    }


@pytest.mark.slow
def test_the_adaptive_attack_breaks_a_noiseless_pix2pix(deployment, profile, photos):
    folder = shutil.copytree(profile.folder, deployment.folder / "profile")
    manifest = json.loads((folder / "profile.json").read_text())
    manifest["purifiers"]["pix2pix"]["settings"] |= {"luma_noise": 0, "chroma_noise": 0}
    del manifest["purifiers"]["pix2pix"]["classifier_weights"]  # They are adapted to the noise.
    (folder / "profile.json").write_text(json.dumps(manifest))
    (archive := deployment.folder / "photos.zip").write_bytes(
        zipped({f"{n}/{p.name}": p.read_bytes() for p, n in photos[:24]})
    )
    options = ["--attack", "pgd,threat=adaptive", "--purifier", "pix2pix", "--out", deployment.folder / "out"]
    result = run("evaluate", archive, *options, home=deployment.settings["home"], profile=folder, engine="torch")
    assert result.returncode == 0, result.stderr
    clean, attacked = json.loads((deployment.folder / "out/report.json").read_text())["results"]
    assert attacked["accuracy"] < 0.05 < 0.75 < clean["accuracy"]
