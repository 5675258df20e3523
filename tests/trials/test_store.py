"""Jobs and datasets, when their worker or their store fails, and on S3."""

import errno
import json
import shlex
import subprocess
from pathlib import Path

import pytest
import s3fs

from trials.cluster import DATASET, answers

from services import ADMIN, eventually, free_port, lacking, problem, program


def whole(cluster, path, http=None):
    """The job's accuracies, once all its downloads have been seen to be complete."""
    http = http or cluster.http
    job = cluster.job(path, http=http)
    assert job["status"] == "finished", job["error"]
    assert http.get(f"{path}/report").text.strip().endswith("</html>")
    assert http.get(f"{path}/report?format=json").json()["results"] == job["results"]
    assert {row["images"] for row in job["results"]} == {64}
    return [row["accuracy"] for row in job["results"]]


def test_the_job_worker_is_killed(cluster, size, report):
    steps, kills = size(5, 40), size(1, 3)
    undisturbed = whole(cluster, cluster.submit(steps))
    path, reached = cluster.submit(steps), 0
    for _ in range(kills):
        job = cluster.job(path, lambda job, reached=reached: job["progress"] > reached + 0.05)
        cluster.job_worker.kill()
        assert job["status"] == "running"
        reached = cluster.http.get(path).json()["progress"]
        problem(cluster.http.get(f"{path}/report"), 409, "not_finished")
        cluster.job_worker = cluster.start("worker", "--jobs")
    assert whole(cluster, path) == undisturbed
    report(f"{kills} kills, the last at {reached:.0%}; the results equal an undisturbed run's")


@pytest.fixture
def small_disk(cluster, tmp_path):
    """A real file system of 4 MB, as the store. It is mounted in a namespace of its own, which needs no root."""
    unshare, link = [program("unshare"), "--map-root-user", "--mount"], cluster.settings["store_url"]
    mount = f"mount -t tmpfs -o size=4m small {shlex.quote(str(tmp_path))}"
    if subprocess.run([*unshare, "sh", "-c", mount]).returncode:
        lacking("user namespaces")
    holder = cluster.spawn([*unshare, "sh", "-c", f"{mount} && echo mounted && exec sleep 3600"])
    holder.wait_for("mounted")

    def point(target):
        link.with_name("next").symlink_to(target)
        link.with_name("next").replace(link)

    point(disk := Path(f"/proc/{holder.popen.pid}/root{tmp_path}"))
    yield disk
    point("disk")
    holder.stop()


def test_the_disk_fills(cluster, small_disk, report):
    def fill():
        with pytest.raises(OSError) as full, (small_disk / "ballast").open("ab") as ballast:
            ballast.write(bytes(2**22))
        assert full.value.errno == errno.ENOSPC

    http, path = cluster.http, cluster.submit(20)
    job = cluster.job(path, lambda job: job["progress"])
    fill()
    waiting = cluster.job(path, lambda job: job["warnings"])
    assert (waiting["status"], "disk is full" in waiting["warnings"][0]) == ("running", True)
    problem(http.get(f"{path}/report"), 409, "not_finished")
    kept = {file: file.stat().st_mtime_ns for file in small_disk.glob("*/*/shards/[0-9]*")}
    fill()
    listed = [http.get(f"/admin/{kind}").json() for kind in ("datasets", "evaluations")]
    problem(http.post("/admin/datasets", files={"file": DATASET}), 507, "store_full")
    problem(http.post("/admin/evaluations", json=job["spec"]), 507, "store_full")
    assert [len(list(small_disk.glob(f"{kind}/*"))) for kind in ("datasets", "evaluations")] == list(map(len, listed))
    (small_disk / "ballast").unlink()
    whole(cluster, path)
    assert kept and kept == {file: file.stat().st_mtime_ns for file in kept}
    assert not list(small_disk.rglob(".*")), "no draft is left"
    report(f"uploads got 507; the job waited with its {len(kept)} shards, and finished once there was room")


def start_s3(cluster, folder):
    """SeaweedFS, with made-up credentials."""
    identity = {"name": "test", "credentials": [{"accessKey": "test", "secretKey": "test"}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = {
        f"{part}.port{grpc}": free_port() for part in ("master", "volume", "filer", "s3") for grpc in ("", ".grpc")
    }
    options = ports | {
        "dir": folder,
        "ip": "127.0.0.1",
        "master.telemetry": "false",
        "master.raftHashicorp": "true",
        "master.electionTimeout": "1s",
        "master.volumeSizeLimitMB": 16,
        "volume.preStopSeconds": 0,
        "volume.minFreeSpace": 0,
        "s3.config": folder / "s3.json",
        "s3.port.iceberg": 0,
    }
    server = cluster.spawn([program("weed"), "server", "-s3", *(f"-{name}={value}" for name, value in options.items())])
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    eventually(lambda: server.wait_for("") and answers(f"{endpoint}/healthz"), 120)
    return server, endpoint


def test_s3_serves_as_the_store(cluster, tmp_path, size):
    server, endpoint = start_s3(cluster, tmp_path)
    bucket = s3fs.S3FileSystem(key="test", secret="test", endpoint_url=endpoint, use_listings_cache=False)
    bucket.mkdir("trials")
    settings = {
        "store_url": "s3://trials/store",
        "redis_url": f"{cluster.settings['redis_url']}/1",  # Apart from the job worker on the folder.
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_MAX_ATTEMPTS": 1,
    }
    started = [cluster.start("gateway", home=tmp_path / name, **settings) for name in "ab"]
    http = cluster.client(*started, ready=False)
    http.headers.update(ADMIN)
    started.append(cluster.start("worker", "--jobs", **settings))
    path = cluster.submit(http=http)
    assert whole(cluster, path, http) == whole(cluster, cluster.submit())
    [dataset] = http.get("/admin/datasets").json()
    for thing in (path, f"/admin/datasets/{dataset['id']}"):
        assert http.delete(thing).status_code == 204
        problem(http.get(thing), 404, "not_found")
    assert bucket.find("trials") == []
    server.kill()
    if size(False, True):  # The client retries for several seconds.
        problem(http.get("/admin/datasets"), 503, "store_unavailable")
        started[-1].wait_for("will be tried again")
    for process in started:
        process.kill()
