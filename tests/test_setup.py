"""Installing, configuring and starting."""

import json
import re
import shutil
import subprocess
import sys
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import psutil
import pytest
import torch
from safetensors.torch import save_file

from pixrinse.models.defence import load_defence
from pixrinse.models.errors import SetupError
from pixrinse.models.loading.weightfiles import load_weights, save_weights
from pixrinse.models.profile import Profile
from pixrinse.workers.runtime.settings import Settings

from services import ADMIN, CAT, CATS, ROOT, problem, program, run

FULL_INSTALL = ("torch", "timm", "nncf", "safetensors", "rq", "scipy", "sklearn", "jinja2")


def failure(*arguments, **settings):
    result = run(*arguments, **settings)
    assert (result.returncode, "Traceback" in result.stderr) == (1, False), result.stderr
    return result.stderr


def test_the_wheel_serves_outside_the_checkout(deployment):
    source = shutil.copytree(ROOT, deployment.folder / "source", ignore=shutil.ignore_patterns(".*", "build"))
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", source], check=True, capture_output=True
    )
    [wheel] = source.glob("dist/*.whl")
    site = deployment.folder / "site"
    zipfile.ZipFile(wheel).extractall(site)
    assert {path.name for path in (site / "pixrinse").iterdir()} == {"app", "workers", "models"}
    script = "from pixrinse.app.cli.main import main; import pixrinse.models.profile as p; print(p.BUILT_IN); main()"
    server = deployment.spawn([sys.executable, "-uc", script, "serve", "--port", "0"], PYTHONPATH=site)
    client = deployment.client(server)
    assert client.post("/classify", content=CAT).json()["class_id"] in CATS
    assert [client.get(path).status_code for path in ("/", "/static/main.js", "/static/coffee.jpg")] == [200] * 3
    assert str(site) in server.log.read_text()


def test_the_readmes_example_works_as_printed(embedded):
    program("curl")
    readme = (ROOT / "README.md").read_text()
    command = re.search(r"^curl .*", readme, re.MULTILINE)[0].replace(":8000", f":{embedded.http.base_url.port}")
    answer = json.loads(subprocess.run(command, shell=True, cwd=ROOT, capture_output=True, check=True).stdout)
    printed = json.loads(re.search(r"```json\n(.*?)```", readme, re.DOTALL)[1])
    assert answer.keys() == printed.keys()
    assert (answer["class_id"], answer["label"]) == (printed["class_id"], printed["label"])


def without(*absent):
    """The command, as if these packages were not installed."""
    script = f"import sys; sys.modules.update(dict.fromkeys({absent})); from pixrinse.app.cli.main import main; main()"
    return [sys.executable, "-c", script]


def test_the_gateway_runs_where_torch_is_absent(deployment, distributed):
    command = [
        *without(*FULL_INSTALL, "tqdm", "openvino", "huggingface_hub", "filelock", "httpx"),
        "gateway",
        "--port",
        "0",
    ]
    gateway = deployment.spawn(command, redis_url=distributed.settings["redis_url"])
    assert deployment.client(gateway).post("/classify", content=CAT).json()["class_id"] in CATS


def test_an_export_is_served_where_torch_is_absent(deployment):
    client = deployment.client(deployment.spawn([*without(*FULL_INSTALL), "serve", "--port", "0"]))
    assert client.post("/classify?detect=true", content=CAT).json()["class_id"] in CATS
    assert client.post("/certify?samples=2", content=CAT).is_success
    assert "torch" in problem(
        client.post("/classify?purifier=jpeg", content=CAT, headers=ADMIN), 503, "purifier_not_loaded"
    )


@pytest.mark.skipif(torch.cuda.is_available(), reason="A GPU is served by torch.")
def test_a_cpu_service_holds_no_torch(deployment):
    server = deployment.start("serve")
    assert deployment.client(server).post("/classify", content=CAT).is_success
    mapped = [region.path for region in psutil.Process(server.popen.pid).memory_maps()]
    assert any("openvino" in path for path in mapped)
    assert not any("libtorch" in path for path in mapped)


def test_a_failed_download_says_what_to_do(tmp_path):
    class Refusing(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_error(403)

        do_GET = do_HEAD

    with HTTPServer(("127.0.0.1", 0), Refusing) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        endpoint = f"http://127.0.0.1:{hub.server_port}"
        message = failure("serve", "--port", 0, home=tmp_path, HF_HUB_CACHE=tmp_path / "hub", HF_ENDPOINT=endpoint)
        hub.shutdown()
    assert "hf download timm/resnet50.a1_in1k" in message


@pytest.mark.parametrize(
    ("command", "settings", "cause"),
    [
        ("gateway", {}, "PIXRINSE_REDIS_URL"),
        ("worker", {"redis_url": "localhost:6379"}, "redis_url"),
        ("serve", {"queue_size": "lots"}, "queue_size"),
        ("serve", {"profile": "nowhere"}, "nowhere"),
        ("serve", {"allowed_purifiers": "soap"}, "soap"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, command, settings, cause):
    assert cause in failure(command, home=tmp_path, **settings)


def test_a_taken_port_is_named(tmp_path, embedded):
    assert "Cannot listen" in failure("serve", "--port", embedded.http.base_url.port, home=tmp_path)


def test_every_setting_is_documented():
    page = (ROOT / "docs/settings.md").read_text()
    assert [name for name in Settings.model_fields if f"PIXRINSE_{name.upper()}" not in page] == []


@pytest.fixture
def copy(tmp_path, profile):
    return shutil.copytree(profile.folder, tmp_path / "profile")


def test_a_profile_saved_on_windows_is_the_same_profile(copy, profile):
    (copy / "profile.json").write_text(json.dumps(json.loads((copy / "profile.json").read_text()), sort_keys=True))
    for name in ("profile.json", "labels.txt"):
        (copy / name).write_text((copy / name).read_text() + "\n\n", "utf-8-sig", newline="\r\n")
    assert Profile(copy).fingerprint == profile.fingerprint


@pytest.mark.parametrize(
    ("file", "old", "new", "cause"),
    [
        ("profile.json", '"format_version": 2', '"format_version": 3', "format_version"),
        ("profile.json", '"width": 8', '"width": 16', "do not fit"),
        ("profile.json", '"mirror"', '"miror"', "miror"),
        ("profile.json", '"kind": "pix2pix"', '"kind": "soap"', "soap"),
        ("profile.json", "pix2pix.safetensors", "gone.safetensors", "missing"),
        ("profile.json", "resnet50.a1_in1k", "resnet18.a1_in1k", "adapts resnet50"),
        ("labels.txt", "tench", "extra\ntench", "names 1001"),
        ("labels.txt", "goldfish", "\ngoldfish", "Line 2"),
    ],
)
def test_a_profile_that_does_not_fit_is_refused(copy, file, old, new, cause):
    (copy / file).write_text((copy / file).read_text().replace(old, new, 1))
    with pytest.raises(SetupError, match=cause):
        load_defence(Profile(copy))


def test_weights_need_a_known_version_and_finite_values(tmp_path):
    save_file({"w": torch.ones(1)}, tmp_path / "future", {"format_version": "2"})
    save_weights(tmp_path / "nan", {"w": torch.tensor([float("nan")])}, {})
    for name, cause in [("future", "format version 2"), ("nan", "NaN")]:
        with pytest.raises(SetupError, match=cause):
            load_weights(tmp_path / name)
