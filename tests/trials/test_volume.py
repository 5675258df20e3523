"""Too many requests, very many requests, and malformed ones."""

import json
import random
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil

from trials.cluster import CALLER, IMAGES, KEY, PASSWORD, SECRET, Cluster

from pictures import cat, damageable, mutated, save
from services import ADMIN, CAT, eventually, problem


def megabytes(processes):
    return [psutil.Process(process.popen.pid).memory_info().rss / 2**20 for process in processes]


def percentile(answers, share):
    return np.percentile([answer.seconds for answer in answers], share)


@contextmanager
def full_size(folder, engines):
    """The default profile. The tiny one is so quick that nothing could offer ten times its capacity."""
    (folder / "home").mkdir()
    (folder / "home/engines").symlink_to(engines)
    with Cluster(folder) as cluster:
        yield cluster.open()


def test_overload(tmp_path, engines, size, report):
    photos, seconds = [save(cat().resize((500, 375)), "JPEG", quality=90)], size(1.5, 20)
    with full_size(tmp_path, engines) as cluster:

        def measure(**options):
            """After the queue has filled: the answers, the slowest probe, and memory halfway and at the end."""
            with cluster.load(photos, **options) as load:
                eventually(lambda: len(load.answers) > 2 * load.clients)
                time.sleep(size(0, 5))
                start, probes, memory = time.monotonic(), [], []
                for part in (0.5, 1):
                    while time.monotonic() < start + seconds * part:
                        probes += [cluster.http.get(path).raise_for_status() for path in ("/healthz", "/readyz")]
                        time.sleep(0.5)
                    memory.append(sum(megabytes(cluster.gateways + cluster.workers)))
                end = time.monotonic()
            answers = load.between(start, end)
            goodput = sum(answer.status == 200 for answer in answers) / (end - start)
            return load, goodput, len(answers) / (end - start), max(p.elapsed.total_seconds() for p in probes), memory

        peak = max(measure(clients=clients)[1] for clients in size([32], [16, 64]))
        load, goodput, offered, probe, memory = measure(clients=500, rate=10 * peak)
        burst = cluster.load(photos, clients=500, total=500).finish() if size(False, True) else load

    refused = [answer for answer in load.answers if answer.status == 429]
    report(
        f"peak {peak:.0f}/s; offered {offered / peak:.1f} times that; goodput {goodput / peak:.0%}; {load.statuses()}; "
        f"429 in {percentile(refused, 50) * 1000:.0f} ms (median), {percentile(refused, 99) * 1000:.0f} ms (99%); "
        f"slowest probe {probe * 1000:.0f} ms; memory {memory[0]:.0f} to {memory[1]:.0f} MB; "
        f"500 at once {burst.statuses()}"
    )
    assert load.statuses().keys() == burst.statuses().keys() == {200, 429}
    assert all(answer.retry_after for answer in refused)
    assert (percentile(refused, 50) < 0.5, probe < 2, memory[1] < memory[0] * size(1.2, 1.05)) == (True, True, True)
    assert (offered > size(2, 9.5) * peak, goodput > size(0.3, 0.8) * peak) == (True, True)


def test_many_requests(cluster, size, report, all_right):
    processes = cluster.gateways + cluster.workers
    cluster.load(clients=32, total=size(500, 5000)).finish()
    keys, before = set(cluster.redis.keys("pixrinse:*")), megabytes(processes)
    load = cluster.load(clients=32, total=size(1000, 100_000)).finish()
    growth = max(after / then - 1 for after, then in zip(megabytes(processes), before, strict=True))
    left = set(cluster.redis.keys("pixrinse:*"))
    report(f"{load.statuses()}, the worst process grew {growth:.1%}, keys {sorted(left)}")
    all_right(load)
    assert growth < 0.05
    assert left <= keys
    fixed = {b"tasks", b"workers", b"gateways", b"held-back", b"dead-letters", b"signatures"}
    assert {key.split(b":")[3] for key in left} <= fixed
    for stream in cluster.redis.keys("*:tasks:*"):
        assert (cluster.redis.xlen(stream), cluster.redis.xpending(stream, "workers")["pending"]) == (0, 0)
    assert all(cluster.redis.ttl(key) > 0 for key in left), "even these go once the service has stopped"


def test_one_id_follows_an_image_through_the_logs_and_no_secret_does(cluster):
    cluster.http.get(f"/{KEY}?token={KEY}", headers={"Authorization": f"Bearer {KEY}x"})
    response = cluster.http.post("/classify", content=CAT, headers=CALLER | {"X-Request-ID": "chosen-by-the-caller"})
    request_id = response.json()["request_id"]
    assert request_id == response.headers["x-request-id"] != "chosen-by-the-caller"

    def lines():
        text = "".join(process.log.read_text() for process in [cluster.nginx, *cluster.gateways, *cluster.workers])
        found = {line["message"]: line for line in map(json.loads, re.findall(f"(?m)^.*{request_id}.*$", text))}
        return len(found) == 3 and found

    found = eventually(lines)
    assert found.keys() == {"proxied", "request", "batch"}
    assert (found["request"]["route"], found["request"]["caller"]) == ("/classify", "key-1")
    for process in cluster.processes:
        assert not re.search(f"{KEY}|{SECRET}|{PASSWORD}|admin-token", process.log.read_text())


def test_nginx_keeps_metrics_private_and_refuses_as_the_gateway_does(cluster):
    assert cluster.http.get("/metrics").status_code == 403
    assert cluster.http.get(f"{cluster.gateway_urls()[0]}/metrics", headers=CALLER).is_success
    problem(cluster.http.post("/classify", content=bytes(2**27 + 1)), 413, "upload_too_large")


def test_mutated_images(cluster, data, size, report):
    rng, kinds = random.Random(0), damageable(data)
    images = [mutated(rng.choice(rng.choice(kinds)), rng) for _ in range(size(300, 10_000))]
    load = cluster.load(images, total=len(images)).finish()
    report(f"{load.statuses()}, slowest {percentile(load.answers, 100):.1f} s")
    assert {200, 415, 422} <= load.statuses().keys() <= {200, 413, 415, 422}
    assert all(process.popen.poll() is None for process in cluster.gateways + cluster.workers)


def test_schemathesis(cluster, size, report, tmp_path):
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{cluster.url}/openapi.json", "--seed=0"]
    command += ["--checks=not_a_server_error", f"--header=Authorization: {ADMIN['Authorization']}", "--no-color"]
    command += ["--request-timeout=30", *size(["--phases=fuzzing", "--max-examples=5"], ["--max-examples=100"])]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
    report(" ".join(re.findall(r"Tested: \d+|\d+ generated.*", result.stdout)))
    assert cluster.http.post("/classify", content=IMAGES[0]).is_success
