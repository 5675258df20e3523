"""What must hold when the operator has configured nothing. NaN and failing purifiers are in test_queue.py."""

import json
import shutil
import stat
from pathlib import Path

import psutil
import pytest
import torch
from PIL import PngImagePlugin

from pixrinse.app.gateway.access import check_bind
from pixrinse.models.errors import SetupError
from pixrinse.workers.runtime.settings import Settings

from pictures import cat, save
from services import ADMIN, CAT, PIXRINSE, eventually, headers_only, problem, run


def top(client, query="", **options):
    return client.post(f"/classify?{query}", content=CAT, **options).json()["top_k"]


@pytest.mark.parametrize("path", ["/classify", "/classify/batch", "/purify"])
@pytest.mark.parametrize("query", ["purifier=none", "seed=0", "strength=0", "purifier=pix2pix&purifier=none"])
def test_a_caller_cannot_weaken_the_defence(http, path, query):
    problem(http.post(f"{path}?{query}", files={"file": CAT}), 403, "admin_required")
    assert http.post(f"{path}?{query}", files={"file": CAT}, headers=ADMIN).status_code == 200


def test_the_admins_overrides_take_effect(http):
    assert (
        top(http, "seed=1", headers=ADMIN) == top(http, "seed=1", headers=ADMIN) != top(http, "seed=2", headers=ADMIN)
    )
    assert top(http, "seed=1&strength=0", headers=ADMIN) == top(http, "seed=2&strength=0", headers=ADMIN)


@pytest.mark.parametrize("authorization", [b"", b"Bearer", b"Bearer wrong", b"Basic admin-token", b"Bearer \xff"])
@pytest.mark.parametrize("path", ["/admin/status", "/admin/anything", "/%61dmin/status"])
def test_admin_always_needs_the_token(http, path, authorization):
    response = http.get(path, headers={"Authorization": authorization})
    problem(response, 401, "unauthorized")
    assert response.headers["www-authenticate"] == "Bearer"


def test_the_first_start_makes_private_secrets_and_later_starts_keep_them(deployment, embedded):
    answers = []
    for _ in range(2):
        server = deployment.start("serve", admin_token="")
        client = deployment.client(server)
        path = Path(server.wait_for(r"admin token is in (\S+)")[1])
        token = path.read_text().strip()
        assert client.get("/admin/status", headers={"Authorization": f"Bearer {token}"}).status_code == 200
        assert token not in server.log.read_text()
        answers.append((token, top(client)))
        assert server.stop() == 0
    assert answers[0] == answers[1]
    assert answers[0][1] != top(embedded.http), "another secret must give other noise"
    assert {stat.S_IMODE(file.stat().st_mode) for file in (path, path.with_name("noise-secret"))} == {0o600}


def test_api_keys_and_the_allowed_list(deployment):
    client = deployment.client(deployment.start("serve", api_keys="one, two", allowed_purifiers="none"))
    caller = {"Authorization": "Bearer two"}
    problem(client.post("/classify", content=CAT), 401, "unauthorized")
    problem(client.post("/classify", content=CAT, headers={"Authorization": "Bearer three"}), 401, "unauthorized")
    assert headers_only(client.base_url, "/classify", {"Content-Length": 1000}) == 401
    assert top(client, headers=caller) == top(client, headers=ADMIN) != top(client, "purifier=none", headers=caller)
    problem(client.post("/classify?seed=1", content=CAT, headers=caller), 403, "admin_required")
    problem(client.get("/admin/status", headers=caller), 403, "admin_required")
    assert client.get("/healthz").status_code == 200


def test_the_default_bind_is_loopback(embedded):
    sockets = psutil.Process(embedded.processes[0].popen.pid).net_connections()
    assert {s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN} == {"127.0.0.1"}


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "example.invalid"])
def test_any_other_bind_needs_keys_or_an_explicit_setting(host):
    with pytest.raises(SetupError, match="PIXRINSE_API_KEYS"):
        check_bind(host, Settings(api_keys=" , "))
    check_bind(host, Settings(api_keys="key"))
    check_bind(host, Settings(allow_anonymous=True))


def test_the_command_refuses_an_open_bind(tmp_path):
    result = run("serve", "--host", "0.0.0.0", "--port", 0, home=tmp_path)
    assert (result.returncode, "PIXRINSE_API_KEYS" in result.stderr) == (1, True)


@pytest.mark.parametrize("mode", ["embedded", "distributed"])
def test_uploads_are_neither_kept_nor_logged(request, mode):
    deployment = request.getfixturevalue(mode)
    before = set(deployment.folder.rglob("*"))
    text = PngImagePlugin.PngInfo()
    text.add_text("Comment", "private-matter")
    large = save(cat().resize((2000, 1500)), pnginfo=text)
    for content, status in [(large, 200), (large[:5000], 422)]:
        assert deployment.http.post("/classify", files={"file": ("private-matter", content)}).status_code == status
    assert set(deployment.folder.rglob("*")) == before
    assert not any("private-matter" in process.log.read_text() for process in deployment.processes)
    if mode == "distributed":
        [stream] = deployment.redis.keys("*:tasks:pix2pix")
        assert eventually(lambda: not deployment.redis.keys("*:replies:*") and not deployment.redis.xlen(stream))


def test_a_first_start_contacts_nothing_and_unpickles_nothing(embedded):
    assert top(embedded.http)
    assert "engines.openvino.export" in embedded.guard_log.with_suffix(".loaded").read_text()
    log = embedded.guard_log
    assert not log.exists(), log.read_text()


def test_telemetry_is_never_loaded(deployment):
    script = (
        "import sys, pixrinse.models.engines.openvino.export, nncf;"
        "print([name for name, module in sys.modules.items() if name.startswith('openvino_telemetry') and module])"
    )
    assert deployment.spawn([str(Path(PIXRINSE[0]).with_name("python")), "-c", script]).wait_for(r"(?m)^\[\]$")


def test_pickled_weights_are_refused(tmp_path, profile):
    folder = shutil.copytree(profile.folder, tmp_path / "profile")
    torch.save({"weight": torch.ones(1)}, folder / "weights.pt")
    manifest = json.loads((folder / "profile.json").read_text())
    manifest["purifiers"]["pix2pix"]["weights"] = "weights.pt"
    (folder / "profile.json").write_text(json.dumps(manifest))
    result = run("serve", "--port", 0, home=tmp_path, profile=folder)
    assert (result.returncode, "not a readable safetensors file" in result.stderr) == (1, True), result.stderr
    assert "Traceback" not in result.stderr
