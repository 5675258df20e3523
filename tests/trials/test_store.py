"""Jobs and datasets, when their worker or their store fails."""

import errno
import shlex
import subprocess
from pathlib import Path

import pytest

from trials.cluster import DATASET

from services import lacking, problem, program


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
