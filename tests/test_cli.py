"""The commands that take files, as a user runs them."""

import csv
import io
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import typer.main
from hypothesis import given
from hypothesis import strategies as st

from pixrinse.app.cli.bulk.files import File, destinations, find_images
from pixrinse.app.cli.evaluate import EvaluationRun, build_spec, evaluate_here
from pixrinse.app.cli.main import cli
from pixrinse.models.datasets.records import UploadOptions
from pixrinse.workers.jobs.runner import Runner
from pixrinse.workers.runtime.settings import Settings

from services import ADMIN, CAT, COFFEE, ROOT, run

FILES = {
    "=1+1.jpg": CAT,
    "broken.jpg": CAT[:999],
    "deep/no suffix": COFFEE,
    "notes.txt": b"Not an image.",
    ".DS_Store": b"",
    "red\x1b[31m\né.jpg": CAT,
}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    for name, content in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def pixrinse(embedded):
    """As the admin, whose answers do not depend on the images that other tests have sent."""
    return lambda *arguments: run(*arguments, home=embedded.settings["home"], admin_token="admin-token")


@pytest.fixture(params=["here", "there"])
def where(request, embedded):
    return ["--url", embedded.http.base_url] if request.param == "there" else []


def test_answers_are_the_services_and_a_bad_file_spoils_no_other(pixrinse, embedded, folder, where):
    result = pixrinse("classify", ".", "missing.png", "--json", *where)
    lines = {line["file"]: line for line in map(json.loads, result.stdout.splitlines())}
    assert list(lines) == ["=1+1.jpg", "broken.jpg", "deep/no suffix", "red\x1b[31m\né.jpg", "missing.png"]
    assert [lines.pop(name)["error"]["code"] for name in ("broken.jpg", "missing.png")] == [
        "corrupt_image",
        "unreadable",
    ]
    for name, line in lines.items():
        served = embedded.http.post("/classify", content=FILES[name], headers=ADMIN).json()
        assert (line["top_k"], line.keys() - {"file"}) == (served["top_k"], served.keys())
    assert (result.returncode, result.stderr.splitlines()[-1]) == (1, "2 of 5 files failed.")
    assert "notes.txt" in result.stderr


def test_purified_files_are_the_services(pixrinse, embedded, folder, where):
    result = pixrinse("purify", "deep", "=1+1.jpg", "--out", "clean", *where)
    assert result.returncode == 0, result.stderr
    for name, content in [("no suffix.png", COFFEE), ("=1+1.png", CAT)]:
        assert (folder / "clean" / name).read_bytes() == embedded.http.post(
            "/purify", content=content, headers=ADMIN
        ).content


def test_names_stay_text_in_the_table_and_the_csv(pixrinse, embedded, folder):
    (folder / os.fsdecode(b"\xff.jpg")).write_bytes(CAT)
    command = ["classify", ".", "--top-k", 2, "--url", embedded.http.base_url]
    table = pixrinse(*command).stdout
    assert (len(table.splitlines()), "\x1b" in table, "truncated" in table) == (6, False, True)
    rows = list(csv.DictReader(io.StringIO(pixrinse(*command, "--csv").stdout.removeprefix("\ufeff"))))
    assert [row["file"] for row in rows] == ["'=1+1.jpg", "broken.jpg", "deep/no suffix", *[*FILES][-1:], r"\xff.jpg"]
    assert [bool(row["error"]) for row in rows] == [not row["label"] for row in rows]


def test_a_mistake_ends_the_run_with_one_line(embedded, folder):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for arguments, cause in [
            (["--purifier", "soap"], "pix2pix"),
            (["--top-k", 0], "top_k"),
            (["--url", embedded.http.base_url, "--purifier", "none"], "PIXRINSE_ADMIN_TOKEN"),
            (["--url", f"127.0.0.1:{closed.getsockname()[1]}"], "Cannot reach"),
        ]:
            result = run("classify", "deep", "=1+1.jpg", *arguments, home=embedded.settings["home"])
            assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1), result.stderr
            assert cause in result.stderr


def test_links_are_followed_but_not_in_circles(folder):
    (folder / "deep/back").symlink_to(folder)
    (folder / "deep/gone.jpg").symlink_to("nowhere")
    os.mkfifo(folder / "deep/pipe.jpg")
    (folder / "linked").symlink_to("deep")
    found = [file.relative for file in find_images([folder]) if "/" in file.relative]
    assert found == ["deep/gone.jpg", "deep/no suffix", "linked/gone.jpg", "linked/no suffix"]


@given(st.sets(st.sampled_from(["a.jpg", "a.png", "A.PNG", "a-2.png", "a", "b/a.png"]), min_size=1))
def test_no_output_takes_the_place_of_another_or_of_an_input(names):
    files = [File(f"photos/{name}", name) for name in sorted(names)]
    outputs = {place.path.casefold() for place in destinations(files, Path("photos")).values()}
    assert len(outputs - {file.path.casefold() for file in files}) == len(files)


def test_a_local_evaluation_resumes(embedded, tmp_path, monkeypatch):
    shards, run_shard = [], Runner.run

    def interrupted_once(runner, job, shard, secret):
        shards.append(shard)
        if shards == [0, 1]:
            raise KeyboardInterrupt
        run_shard(runner, job, shard, secret)

    monkeypatch.setattr(Runner, "run", interrupted_once)
    spec = build_spec(["fgsm"], purifiers=["none"], limit=1)
    arguments = (
        Settings(home=embedded.settings["home"]),
        EvaluationRun(ROOT / "models/samples", UploadOptions(), spec, tmp_path),
    )
    with pytest.raises(KeyboardInterrupt):
        evaluate_here(*arguments)
    assert (len(evaluate_here(*arguments).results), shards) == (2, [0, 1, 1, 2])
    assert {path.name for path in tmp_path.iterdir()} == {"report.html", "report.json", "report.csv"}


def test_every_command_has_help_and_help_loads_no_library():
    def walk(command):
        assert command.help, command.name
        for inner in getattr(command, "commands", {}).values():
            walk(inner)

    walk(typer.main.get_command(cli))
    script = "import sys, pixrinse.app.cli.main; print(*{'numpy', 'pydantic', 'httpx'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""


def findings(**settings):
    result = run("doctor", **settings)
    assert "Traceback" not in result.stderr, result.stderr
    return result.returncode, {line.split()[1]: line for line in result.stdout.splitlines()}


def test_the_doctor_passes_a_working_deployment(distributed):
    status, lines = findings(**distributed.settings)
    assert (status, {line.split()[0] for line in lines.values()}) == (0, {"ok"}), lines
    assert lines["Redis"].endswith(": 2")


def test_the_doctor_names_every_fault_and_no_secret(deployment):
    deployment.start_redis()
    deployment.redis.config_set("maxmemory-policy", "allkeys-lru")
    (file := deployment.folder / "file").touch()
    empty = {"HF_HUB_CACHE": deployment.folder / "hub", "api_key": "hunter2"}
    status, lines = findings(**deployment.settings | {"home": file / "home"} | empty)
    assert status == 1
    causes = {"Settings": "PIXRINSE_API_KEYS", "Home": "PIXRINSE_HOME", "Weights": "downloaded", "Redis": "noeviction"}
    assert [name for name, cause in causes.items() if cause not in lines[name]] == [], lines
    assert "hunter2" not in str(lines)
