"""Requests as people send them: base64, any field name, compressed, from another origin, or under a prefix."""

import base64
import gzip
import json
import os
import random
import shutil
import threading
import zlib
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import httpx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families
from puppet import Puppet, grey, in_process
from trials.cluster import start_nginx
from tritonclient.http import InferenceServerClient, InferInput

from pixrinse.app.gateway.bodies.encoded import from_base64
from pixrinse.models.profile import Profile
from pixrinse.workers.runtime.settings import Settings

from pictures import save
from services import ADMIN, ROOT, Deployment, free_port, problem

KEY = {"Authorization": "Bearer key"}
PIXELS = np.random.default_rng(0).integers(0, 250, (224, 224, 3), np.uint8)  # Higher levels make the puppet fail.
PIXELS[0, 0] = 42  # The puppet's answer.
IMAGE = save(PIXELS)
SPELLINGS = {
    "plain": lambda data: base64.b64encode(data).decode(),
    "wrapped": lambda data: base64.encodebytes(data).decode().replace("\n", "\r\n"),
    "URL-safe": lambda data: base64.urlsafe_b64encode(data).decode(),
    "unpadded": lambda data: base64.b64encode(data).decode().rstrip("="),
    "data URL": lambda data: "data:image/jpeg;name=a.jpg;base64," + base64.b64encode(data).decode(),
}
plain = SPELLINGS["plain"]


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Deployment(tmp_path_factory.mktemp("clients")) as stack:
        yield stack


@pytest.fixture(scope="module")
def site(stack):
    """The address of a web page on another origin."""
    handler = partial(SimpleHTTPRequestHandler, directory=stack.folder)
    server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), handler))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    stack.callback(server.shutdown)
    return f"http://127.0.0.1:{server.server_port}"


@pytest.fixture(scope="module")
def client(stack, site, profile):
    folder = stack.folder / "profile"
    shutil.copytree(profile.folder, folder, copy_function=os.symlink)
    profile.manifest.model_copy(update={"name": "shelf", "version": "2.1"}).save(folder)
    (stack.folder / "keys").write_text("shop:key\nidle:unused")
    options = {"cors_origins": site, "trusted_proxies": "127.0.0.1", "max_upload_mb": 1, "guard": False}
    settings = Settings(**stack.settings, api_keys_file=stack.folder / "keys", **options)
    engine = Puppet()
    engine.go.set()
    client = in_process(stack, settings, Profile(folder), engine).client
    client.headers.update(KEY)
    return client


def label(response):
    return response.raise_for_status().json()["class_id"]


def metrics(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    return {(s.name, *sorted(s.labels.values())): s.value for family in families for s in family.samples}


@given(st.binary(), st.sampled_from(list(SPELLINGS.values())))
def test_every_spelling_of_base64_gives_the_bytes(data, spell):
    assert from_base64(spell(data)) == data


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_json_gets_the_answer_of_the_file(client, spelling):
    body = {"image": SPELLINGS[spelling](IMAGE), "note": "ignored"}
    assert label(client.post("/classify", json=body)) == 42
    assert label(client.post("/classify", content=json.dumps(body, indent=2).encode("utf-8-sig"))) == 42
    assert client.post("/purify", json=body).content == client.post("/purify", content=IMAGE).content


def test_bad_base64_spoils_no_batch_mate(client):
    texts = [plain(grey(1)), "https://photos.example/cat.jpg", "", plain(grey(2))]
    results = client.post("/classify/batch", json={"images": texts}).json()["results"]
    assert [row.get("class_id") or row["error"]["code"] for row in results] == [1, "bad_base64", "empty_image", 2]


@pytest.mark.parametrize(
    ("body", "status", "code", "cause"),
    [
        ('{"photo": "AAAA"}', 422, "missing_file", '"image"'),
        ('{"images": []}', 422, "missing_file", '"images"'),
        ('{"image": 3}', 400, "bad_request", "string"),
        ('{"image": "AAAA"', 400, "bad_request", "Invalid JSON"),
        ('{"image": "AAAA", "images": ["AAAA"]}', 400, "bad_request", "both"),
        ('{"image": "A"}', 422, "bad_base64", "base64"),
        ('{"image": "AAAA", "top_k": 2}', 422, "invalid_request", "query"),
        ('{"images": ["AAAA", "AAAA"]}', 413, "too_many_files", "/classify/batch"),
        ('{"image": [' + "0," * 9999 + "0]}", 413, "too_many_files", "values"),
    ],
    ids=range(9),
)
def test_a_mistake_in_json_is_explained(client, body, status, code, cause):
    assert cause in problem(client.post("/classify", content=body), status, code)


@pytest.mark.parametrize(
    "files",
    [
        {"image": IMAGE},
        {"data": (None, IMAGE)},
        {"files[]": ("a.txt", IMAGE), "comment": (None, "Bonjour"), "unused": ("", b"")},
        {"about": ("about.json", b"{}"), "photo": IMAGE},
    ],
    ids=["image", "no file name", "among fields", "beside another file"],
)
def test_one_file_may_have_any_field_name(client, files):
    assert label(client.post("/classify", files=files)) == 42


def test_a_second_image_is_never_dropped_silently(client):
    problem(client.post("/classify", files={"file": grey(1), "other": (None, grey(2))}), 413, "too_many_files")


def test_a_batch_has_a_result_for_every_file_with_its_names(client):
    files = [("a", ("猫.png", grey(1))), ("note", (None, "text")), ("b", (None, grey(2))), ("a", ("c.txt", b"text"))]
    results = client.post("/classify/batch", files=files).json()["results"]
    found = [(row["field"], row.get("filename"), row.get("class_id")) for row in results]
    assert found == [("a", "猫.png", 1), ("b", None, 2), ("a", "c.txt", None)]


def in_pieces(data):
    rng = random.Random(0)
    while data:
        size = rng.randrange(1, 9000)
        yield data[:size]
        data = data[size:]


@pytest.mark.parametrize("send", [bytes, in_pieces])
@pytest.mark.parametrize(
    ("encoding", "pack"),
    [
        ("gzip", gzip.compress),
        ("GZIP", lambda data: gzip.compress(data[:100]) + gzip.compress(data[100:])),
        ("deflate", zlib.compress),
    ],
)
def test_a_compressed_body_of_any_kind_is_read(client, encoding, pack, send):
    padded_bmp = save(PIXELS, "BMP").ljust(2**20, b"\0")
    for parts in ({"content": padded_bmp}, {"json": {"image": plain(IMAGE)}}, {"files": {"image": IMAGE}}):
        request = client.build_request("POST", "/classify", **parts)
        headers = {"Content-Encoding": encoding, "Content-Type": request.headers.get("content-type", "image/bmp")}
        assert label(client.post("/classify", content=send(pack(request.read())), headers=headers)) == 42


@pytest.mark.parametrize("path", ["/classify", "/v2/models/shelf/infer", "/admin/evaluations"])
def test_limits_apply_to_the_unpacked_size_and_damage_is_named(client, path):
    def post(body, encoding="gzip"):
        return client.post(path, content=body, headers=ADMIN | {"Content-Encoding": encoding})

    problem(post(gzip.compress(bytes(2**20 + 1))), 413, "upload_too_large")
    problem(post(IMAGE, "br"), 415, "unsupported_encoding")
    for damaged in (gzip.compress(IMAGE)[:-4], IMAGE, b""):
        problem(post(damaged), 400, "bad_request")


def test_a_page_on_an_allowed_origin_reads_answers_and_refusals(client, site, browser):
    """It runs the manual's own example."""
    example = (ROOT / "docs/api.md").read_text().split("```js\n")[1].split("```")[0]
    example = example.replace("http://localhost:8000", str(client.base_url))
    script = f"""async ([bytes, key]) => {{
        {example}
        return classify(new Blob([new Uint8Array(bytes)]), key).then(answer => answer.class_id, String);
    }}"""
    with browser.new_page() as page:
        page.goto(site)
        assert page.evaluate(script, [list(grey(9)), "key"]) == 9
        assert "needs a valid API key" in page.evaluate(script, [list(grey(9)), "wrong"])
        page.goto(site.replace("127.0.0.1", "localhost"))
        assert "Failed to fetch" in page.evaluate(script, [list(grey(9)), "key"])


def test_cors_is_off_by_default(start):
    headers = {"Origin": "https://app.example", "Access-Control-Request-Method": "POST"}
    assert "access-control-allow-origin" not in start(worker=False).client.options("/classify", headers=headers).headers


@pytest.mark.parametrize("trusted", ["127.0.0.1", ""])
def test_under_a_prefix_behind_nginx(stack, profile, trusted):
    """With the shipped file. A gateway that does not trust the proxy gives relative redirects, which work too."""
    engine = Puppet()
    engine.go.set()
    gateway = in_process(
        stack, Settings(**stack.settings, api_keys="key", trusted_proxies=trusted), profile, engine
    ).client
    port = free_port()
    start_nginx(stack, port, [gateway.base_url.port] * 2, prefix=True)
    with httpx.Client(base_url=f"http://127.0.0.1:{port}/ml", headers=KEY, follow_redirects=True) as proxied:
        assert len(proxied.post("/classify/?top_k=2", content=grey(3)).json()["top_k"]) == 2
        for path in ("/docs/", "/v2/models/pixrinse/ready/"):
            assert proxied.get(path).raise_for_status().url.path == "/ml" + path.rstrip("/")
        assert proxied.get("/openapi.json").json().get("servers") == ([{"url": "/ml"}] if trusted else None)


@pytest.mark.parametrize("prefix", ["/x", "//other.example", "https://other.example", "/a b"])
def test_a_prefix_opens_no_path_and_leads_to_no_other_host(client, prefix):
    headers = {"X-Forwarded-Prefix": prefix}
    problem(client.get("/x/admin/status", headers=headers), 404, "not_found")
    assert client.get("/docs/", headers=headers).headers["location"] in ("/x/docs", "./../docs")


def test_the_profiles_name_and_version_are_in_answers_metrics_and_routes(client):
    model = {"model_name": "shelf", "model_version": "2.1"}
    assert model.items() <= client.post("/classify", content=IMAGE).json().items()
    assert model.items() <= client.get("/admin/status", headers=ADMIN).json().items()
    assert client.post("/purify", content=IMAGE).headers["x-model-version"] == "2.1"
    assert metrics(client)["pixrinse_model_info", "2.1", "resnet50.a1_in1k", "shelf"] == 1
    request = {"inputs": [{"name": "image", "datatype": "BYTES", "shape": [1], "data": [plain(IMAGE)]}]}
    for path in ("shelf", "shelf/versions/2.1", "pixrinse", "pixrinse/versions/2.1"):
        assert model.items() <= client.post(f"/v2/models/{path}/infer", json=request).json().items()
        assert client.get(f"/v2/models/{path}").json()["versions"] == ["2.1"]
    for path in ("soap", "shelf/versions/1", "pixrinse/versions/2"):
        assert "'shelf', version 2.1" in problem(client.get(f"/v2/models/{path}"), 404, "not_found")


def test_error_series_start_at_zero_and_name_the_route_and_the_key(client):
    route = "/v2/models/{name}/versions/{version}/infer"
    before = metrics(client)
    assert before["pixrinse_refusals_total", "internal_error"] == 0
    assert before["pixrinse_requests_total", "/certify", "504"] == 0
    assert before["pixrinse_caller_requests_total", "idle", "shed"] == 0
    client.post("/v2/models/shelf/versions/2.1/infer", content=b"{}")
    client.post("/v2/models/shelf/versions/2.1/infer", headers={"Authorization": "Bearer wrong"})
    after = metrics(client)
    for series in [("requests", route, "400"), ("requests", route, "401"), ("caller_requests", "refused", "shop")]:
        key = (f"pixrinse_{series[0]}_total", *series[1:])
        assert after[key] == before[key] + 1


@pytest.mark.parametrize("compression", ["gzip", "deflate"])
def test_tritons_client_may_compress(client, compression):
    image = InferInput("image", [1], "BYTES").set_data_from_numpy(np.array([IMAGE], object))
    with InferenceServerClient(f"127.0.0.1:{client.base_url.port}") as triton:
        result = triton.infer("shelf", [image], headers=dict(KEY), request_compression_algorithm=compression)
    assert result.as_numpy("class_id").tolist() == [42]


@pytest.mark.parametrize("place", ["request", "input"])
@pytest.mark.parametrize(("content_type", "item"), [("base64", plain(IMAGE).encode()), ("np", IMAGE)], ids=range(2))
def test_content_type_says_what_a_bytes_tensor_holds(client, place, content_type, item):
    binary = len(item).to_bytes(4, "little") + item
    tensor = {"name": "image", "datatype": "BYTES", "shape": [1], "parameters": {"binary_data_size": len(binary)}}
    request = {"inputs": [tensor], "parameters": {}, "outputs": [{"name": "class_id"}]}
    (tensor if place == "input" else request)["parameters"]["content_type"] = content_type
    head = json.dumps(request).encode()
    headers = {"Inference-Header-Content-Length": str(len(head))}
    answer = client.post("/v2/models/shelf/infer", content=head + binary, headers=headers).json()
    assert answer["outputs"][0]["data"] == [42]


def test_kserves_own_client(stack, client):
    """It pins old versions of our dependencies, so it runs in an environment of its own."""
    python = os.environ.get("PIXRINSE_TEST_KSERVE_PYTHON") or pytest.skip("Set PIXRINSE_TEST_KSERVE_PYTHON.")
    (stack.folder / "image.png").write_bytes(IMAGE)
    process = stack.spawn([python, "-P", ROOT / "tests/kserve_client.py", str(client.base_url), "image.png"])
    assert json.loads(process.wait_for(r"(?m)^\[.*\]$")[0]) == [True, True, True, *[[42]] * 4]
