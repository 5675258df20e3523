"""What production asks of a gateway: routing, limits, proxies, metrics, and callers who leave."""

import asyncio
import json
import logging
import re
import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families
from puppet import DEVICE, UNFIT, grey

from pixrinse.app.gateway.access import Access, Role
from pixrinse.models.profile import Profile, PurifierSpec
from pixrinse.workers.queue.memory import MemoryQueue
from pixrinse.workers.queue.redis.dispatcher import fair_room
from pixrinse.workers.runtime.logs import JsonLines, TextLines, fields
from pixrinse.workers.runtime.settings import Settings

from services import ADMIN, ROOT, eventually, headers_only, problem


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


def running(start, **options):
    service = start(admin_token="admin-token", **options)
    service.engine.go.set()
    return service


def test_the_work_of_a_caller_who_left_is_never_run(start):
    service = start()
    first, url = service.send(1), service.client.base_url
    with socket.create_connection((url.host, url.port)) as connection:
        connection.sendall(b"POST /classify HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n" % len(grey(2)) + grey(2))
        eventually(lambda: service.queued() == 2)
    eventually(lambda: service.queued() == 1, 5)
    service.engine.go.set()
    assert service.client.post("/classify", content=grey(3)).is_success and first.result().is_success
    assert service.engine.batches == [[1], [3]]
    assert 'status="499"} 1' in service.client.get("/metrics").text


def test_work_goes_only_to_workers_that_serve_its_purifier(start):
    first = running(start, worker_purifiers="pix2pix")
    refused = first.client.post("/classify?purifier=jpeg", content=grey(1), headers=ADMIN)
    assert "PIXRINSE_WORKER_PURIFIERS" in problem(refused, 503, "purifier_not_loaded")
    if first.shared:
        second = running(start, worker_purifiers="jpeg")
        eventually(lambda: len(first.client.get("/admin/status", headers=ADMIN).json()["workers"]) == 2)
        for level, name in enumerate(["pix2pix", "jpeg"] * 3):
            first.client.post(f"/classify?purifier={name}", content=grey(level), headers=ADMIN).raise_for_status()
        assert (first.engine.batches, second.engine.batches) == ([[0], [2], [4]], [[1], [3], [5]])


def test_a_large_purifier_is_served_only_where_it_is_enabled():
    profile = Profile()
    profile.manifest.purifiers["large"] = PurifierSpec(kind="sd")
    assert {"none", "pix2pix"} <= set(served := Settings().served_purifiers(profile)) and "large" not in served
    assert "large" in Settings(allowed_purifiers="large").served_purifiers(profile)
    assert Settings(worker_purifiers="large").served_purifiers(profile) == ["large"]
    profile.manifest = profile.manifest.model_copy(update={"default_purifier": "large"})
    assert "large" in Settings().served_purifiers(profile)


def test_a_purifiers_refusal_reaches_the_caller_as_their_fault(start):
    problem(running(start).client.post("/classify", content=grey(UNFIT)), 422, "bad_strength")


def test_a_lost_device_ends_the_worker(start):
    service = running(start, timeout_s=1)
    assert service.client.post("/classify", content=grey(DEVICE)).status_code == (504 if service.shared else 503)
    assert service.stop.is_set()
    problem(service.client.get("/readyz"), 503, "not_ready")


def test_each_key_has_one_rate_limit_over_all_gateways(start):
    first = running(start, api_keys="one,two", rate_limit=3)
    clients = [first.client, running(start, api_keys="two,one", rate_limit=3).client if first.shared else first.client]
    answers = [client.post("/classify", content=grey(1), headers=bearer("one")) for client in clients * 3]
    assert [answer.status_code for answer in answers] == [200] * 3 + [429] * 3
    problem(answers[-1], 429, "rate_limited")
    assert 30 < int(answers[-1].headers["retry-after"]) <= 60
    assert headers_only(first.client.base_url, "/classify", bearer("one") | {"Content-Length": 9}) == 429
    for key, served in [("two", 3), ("admin-token", 5)]:
        batch = first.client.post("/classify/batch", files=[("file", grey(1))] * 5, headers=bearer(key))
        assert sum("class_id" in row for row in batch.json()["results"]) == served


@given(st.integers(1, 1000), st.integers(1, 16), st.integers(0, 1000))
def test_evenly_loaded_gateways_share_the_queue_and_a_lone_busy_one_gets_it_all(size, gateways, each):
    assert size <= gateways * fair_room(size, gateways, each, each * gateways) < size + gateways
    assert fair_room(size, gateways, size, size) == size


def test_a_count_lapses():
    async def counts(queue):
        early = [(await queue.count("name", 0.05))[0] for _ in range(2)]
        await asyncio.sleep(0.06)
        return [*early, (await queue.count("name", 0.05))[0]]

    assert asyncio.run(counts(MemoryQueue(1, ""))) == [1, 2, 1]


@pytest.mark.parametrize("proxies", ["", "127.0.0.0/8"])
def test_forwarded_headers_count_only_from_a_trusted_proxy(start, proxies):
    client = running(start, trusted_proxies=proxies, rate_limit=1).client
    forwarded = [{"X-Forwarded-For": f"192.0.2.{number}", "X-Request-ID": "from-the-proxy"} for number in (1, 2)]
    first, second = (client.post("/classify", content=grey(1), headers=headers) for headers in forwarded)
    assert (first.json()["request_id"] == "from-the-proxy", second.is_success) == (bool(proxies), bool(proxies))
    assert re.fullmatch(r"\w{32}", client.get("/healthz", headers={"X-Request-ID": 'a "b"'}).headers["x-request-id"])


def test_the_metrics_count_what_happened_and_the_dashboard_asks_only_for_them(start):
    service = start()
    answers = [service.send(level) for level in range(4)]

    def metrics():
        families = text_string_to_metric_families(service.client.get("/metrics").text)
        return {(s.name.removeprefix("pixrinse_"), *s.labels.values()): s.value for f in families for s in f.samples}

    eventually(lambda: metrics()["queue_depth", "pix2pix"] == 4)
    service.engine.go.set()
    assert all(answer.result().is_success for answer in answers)
    service.client.post("/classify", content=b"text")
    service.client.get("/private-matter")
    service.client.get("/admin/evaluations/0", headers=bearer("wrong"))
    expected = {
        ("requests_total", "/classify", "200"): 4,
        ("requests_total", "other", "404"): 1,
        ("refusals_total", "unsupported_format"): 1,
        ("refusals_total", "unauthorized"): 1,
        ("batch_size_sum",): 1 + 3 * 3,
        ("workers", "pix2pix"): 1,
    } | {("stage_seconds_count", stage): 4 for stage in ("decode", "queue", "inference")}
    found = metrics()
    assert {key: found.get(key) for key in expected} == expected
    asked = re.findall(r"pixrinse_(\w+)", json.dumps(json.loads((ROOT / "deploy/grafana-dashboard.json").read_text())))
    assert asked and set(asked) <= {key[0] for key in found}


@given(st.binary() | st.sampled_from([b"key", b"ke", b"keyy", b"admin", b"KEY"]))
def test_only_an_exact_token_is_known(token):
    role = {b"key": Role.CALLER, b"admin": Role.ADMIN}.get(token.strip(), Role.STRANGER)
    assert Access("admin", ["key"]).identify(b"Bearer " + token, "127.0.0.1").role is role


@given(st.text())
def test_a_field_cannot_forge_a_log_line(text):
    record = logging.makeLogRecord({"msg": "request", **fields(client=text)})
    assert json.loads(JsonLines().format(record))["client"] == text
    assert [len(form().format(record).splitlines()) for form in (JsonLines, TextLines)] == [1, 1]
