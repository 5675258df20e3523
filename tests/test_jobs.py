"""Evaluation jobs in one process, on a tiny network: damaged files, a full disk, a lost GPU and shared stores."""

import io
import os
import shutil
import subprocess
import sys
import zipfile
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import pytest
from puppet import in_process
from trials.cluster import IMAGES, write_tiny_profile

from pixrinse.models.engines.base import DeviceError
from pixrinse.models.errors import CallerError
from pixrinse.models.evaluation.harness import Harness
from pixrinse.models.evaluation.spec import EvaluationSpec
from pixrinse.models.profile import Profile
from pixrinse.workers.jobs import runner as runner_module
from pixrinse.workers.jobs.bell import open_evaluations
from pixrinse.workers.jobs.runner import Runner
from pixrinse.workers.runtime.settings import Settings
from pixrinse.workers.store.files import Store, StoreFull
from pixrinse.workers.store.job import MAX_ATTEMPTS

from pictures import zipped
from services import ADMIN, problem

SECRET = "secret"
DAMAGE = {
    "truncated": lambda path: os.truncate(path, path.stat().st_size // 2),
    "zeroed": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "removed": Path.unlink,
}


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return write_tiny_profile(tmp_path_factory.mktemp("tiny"))


@pytest.fixture
def bench(tmp_path, tiny):
    return Bench(tmp_path, tiny)


@pytest.fixture
def http(bench):
    """An admin's client of a gateway on the bench's store."""
    with ExitStack() as stack:
        settings = bench.settings.model_copy(update={"admin_token": "admin-token"})
        client = in_process(stack, settings, bench.profile, None).client
        client.headers.update(ADMIN)
        yield client


@pytest.fixture
def runs(monkeypatch):
    """How often each shard has been computed."""
    counts, run = Counter(), Harness.run
    monkeypatch.setattr(Harness, "run", lambda harness, shard: counts.update([shard]) or run(harness, shard))
    return counts


class Bench:
    """A store with a dataset of two images, and a job worker that the test drives."""

    def __init__(self, home, profile, **settings):
        self.settings = Settings(home=home, profile=str(profile), engine="torch", threads=1, **settings)
        self.folder = home / "store"
        self.profile = self.settings.load_profile()
        self.evaluations = open_evaluations(self.settings, self.profile)
        self.runner = Runner(self.settings, self.evaluations, lambda: False)
        source = io.BytesIO(zipped({"a.png": IMAGES[0], "b.png": IMAGES[40]}))
        self.dataset = self.evaluations.datasets.add(source, self.profile)[0]

    def submit(self, shards=0, **options):
        """A job of two shards, the clean and the attacked, with so many of them run."""
        attack = {"name": "fgsm"} | options
        spec = EvaluationSpec(dataset=self.dataset, votes=1, purifiers=["none"], attacks=[attack])
        job = self.evaluations.submit(spec, self.profile, SECRET)
        for shard in range(shards):
            self.runner.run(job, shard, SECRET)
        return job

    def work(self):
        for _ in range(20):
            for job in self.evaluations.runnable():
                self.runner.run(job, job.missing()[0], SECRET)
        assert not self.evaluations.runnable()

    def damaged_stores(self, job):
        """Leaves the store as it is now but for one damaged file of the job, in each way. Yields that file's name."""
        pristine = shutil.copytree(self.folder, self.folder.with_name("pristine"))
        for path in sorted(pristine.rglob("*")):
            if path.is_file() and job.id in path.parts:
                for damage in DAMAGE.values():
                    shutil.rmtree(self.folder)
                    shutil.copytree(pristine, self.folder)
                    damage(self.folder / path.relative_to(pristine))
                    yield path.name


def figures(job):
    """Its results and attacked images, without the timings."""
    rows = [(row.title, row.accuracy, row.l2_mean) for row in job.progress().results]
    return rows, job.report().predictions, job.attacked(1).tobytes()


def content(response):
    """A download's bytes, or a zip's files, as the zip itself holds the time that it was made."""
    if response.headers["content-type"] != "application/zip":
        return response.content
    archive = zipfile.ZipFile(io.BytesIO(response.content))
    return {name: archive.read(name) for name in archive.namelist()}


def test_an_unfinished_job_outlives_damage_to_any_file_but_its_record(bench, monkeypatch):
    monkeypatch.setattr(runner_module, "render", lambda *_: "")  # The page takes most of the time.
    expected = figures(bench.submit(shards=3))
    job, other = bench.submit(shards=2), bench.submit(shards=2)
    job.write("attempts/2", b"..")
    for name in bench.damaged_stores(job):
        assert len([listed.progress() for listed in bench.evaluations.all()]) == 3
        bench.work()
        assert figures(bench.evaluations.get(other.id)) == expected
        reread = bench.evaluations.get(job.id)
        if name == "evaluation.json":
            assert (reread.progress().status, "damaged" in reread.progress().error) == ("failed", True)
            reread.delete()
            assert len(bench.evaluations.all()) == 2
        else:
            assert figures(reread) == expected, name


def test_damage_to_a_finished_job_costs_only_the_downloads_that_need_the_file(bench, http):
    def download(name):
        return http.get(f"{path}/images" if name == "images" else f"{path}/report?format={name}")

    job = bench.submit(shards=3)
    path = f"/admin/evaluations/{job.id}"
    results = http.get(path).json()["results"]
    expected = {name: content(download(name).raise_for_status()) for name in ("json", "csv", "html", "images")}
    lost_with = {
        "evaluation.json": {"images"},
        "report.json": {"json", "images"},
        "report.csv": {"csv"},
        "report.html": {"html"},
        "1": {"images"},
    }
    for damaged in bench.damaged_stores(job):
        [listed] = http.get("/admin/evaluations").json()
        assert listed["results"] == ([] if damaged == "evaluation.json" else results)
        for name, whole in expected.items():
            response = download(name)
            if response.is_success:
                assert content(response) == whole, damaged
            else:
                problem(response, 409, "damaged")
                assert name in lost_with[damaged]
        assert http.delete(path).status_code == 204
        assert not (bench.folder / "evaluations" / job.id).exists()


@pytest.mark.parametrize(
    ("mark", "states"), [("error", {"failed", "running"}), ("cancelled", {"cancelled", "running"})]
)
def test_a_job_that_ended_early_is_listed_whatever_is_damaged(bench, mark, states):
    job = bench.submit(shards=1)
    job.end(mark, "Größe".encode())
    for name in bench.damaged_stores(job):
        [progress] = [listed.progress() for listed in bench.evaluations.all()]
        assert progress.status in ({"failed"} if name == "evaluation.json" else states)
        assert progress.status != "failed" or progress.error.isprintable()


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_full_size_image_is_made_again(bench, damage):
    job = bench.submit(shards=2, full_size=True)
    upload = bench.folder / "evaluations" / job.id / "uploads/1-1"
    whole = upload.read_bytes()
    DAMAGE[damage](upload)
    bench.work()
    assert (job.state, upload.read_bytes()) == ("finished", whole)


def test_stray_files_in_the_store_are_passed_over(bench):
    job = bench.submit(shards=1)
    for name in ("pending/notes.txt", "evaluations/notes.txt", f"evaluations/{job.id}/shards/1 copy"):
        (bench.folder / name).write_text("stray")
    bench.work()
    assert [listed.state for listed in bench.evaluations.all()] == ["finished"]


def test_a_store_that_keeps_damaging_a_shard_fails_the_job(bench, monkeypatch):
    job, write = bench.submit(), Store.write
    monkeypatch.setattr(
        Store,
        "write",
        lambda store, name, data: write(store, name, b"?" if name.endswith(f"{job.id}/attacked/1") else data),
    )
    bench.work()
    assert "damaged" in job.progress().error


def test_a_full_disk_holds_a_job_up_and_loses_no_work(bench, monkeypatch, runs):
    def nearly_full(store, name, content, write=Store.write):
        if len(content) > 1000:
            raise StoreFull
        write(store, name, content)

    job = bench.submit(shards=1)
    with monkeypatch.context() as patch:
        patch.setattr(Store, "write", nearly_full)
        for _ in range(MAX_ATTEMPTS + 1):
            with pytest.raises(StoreFull):
                bench.work()
    assert (job.state, "disk is full" in job.progress().warnings[0]) == ("running", True)
    bench.work()
    assert (job.state, runs) == ("finished", {0: 1, 1: 1})


@pytest.mark.parametrize("mark", ["error", "cancelled"])
def test_a_job_that_ended_early_resumes_with_its_shards(bench, runs, mark):
    job = bench.submit(shards=1)
    job.end(mark)
    job.resume()
    bench.work()
    assert (job.state, runs) == ("finished", {0: 1, 1: 1})


@pytest.mark.parametrize("fault", [DeviceError("inference_failed", "In the engine."), RuntimeError("In an attack.")])
def test_a_shard_that_faults_the_gpu_ends_its_worker_and_in_time_its_job(bench, monkeypatch, fault):
    def faulting(harness, shard):
        raise fault

    job = bench.submit()
    with monkeypatch.context() as patch:
        patch.setattr(Harness, "run", faulting)
        patch.setattr(runner_module, "has_failed", lambda device: True)
        for _ in range(MAX_ATTEMPTS):
            with pytest.raises(DeviceError):
                bench.work()
    other = bench.submit()
    bench.work()
    assert ("lost its GPU" in job.progress().error, other.state) == (True, "finished")


def test_two_profiles_on_one_store_run_only_their_own_jobs(bench, tmp_path, tiny):
    folder = shutil.copytree(tiny, tmp_path / "other")
    Profile(folder).manifest.model_copy(update={"default_purifier": "none"}).save(folder)
    neighbour = Bench(tmp_path, folder)
    mine, theirs = bench.submit(), neighbour.submit()
    bench.work()
    assert (mine.state, theirs.state, theirs.progress().warnings) == ("finished", "queued", [])
    assert "another profile" in bench.evaluations.get(theirs.id).progress().warnings[0]
    with pytest.raises(CallerError, match="needs this dataset"):
        bench.evaluations.delete_dataset(neighbour.dataset)
    neighbour.work()
    assert theirs.state == "finished"


def spy_on(monkeypatch, *methods):
    """Collects the names that the store's methods are called with."""
    names = []
    for method in methods:
        original = getattr(Store, method)
        monkeypatch.setattr(Store, method, lambda store, name, f=original: names.append(name) or f(store, name))
    return names


def test_progress_touches_no_shard(bench, monkeypatch):
    job = bench.submit(shards=1)
    names = spy_on(monkeypatch, "read", "names", "exists")
    assert 0 < bench.evaluations.get(job.id).progress().progress < 0.99
    assert names and not [name for name in names if "shards" in name]


def test_an_idle_worker_leaves_a_remote_store_alone_until_a_job_comes(tmp_path, tiny, monkeypatch):
    gateway = Bench(tmp_path, tiny, store_url=f"memory://{tmp_path.name}")
    worker = open_evaluations(gateway.settings, gateway.profile)
    names = spy_on(monkeypatch, "names")
    assert not any(worker.runnable() for _ in range(10))
    assert names == ["pending"]
    job = gateway.submit()
    assert [found.id for found in worker.runnable()] == [job.id]
    job.end("cancelled")
    assert not worker.runnable()
    job.resume()
    assert worker.runnable()


@pytest.mark.skipif(sys.platform != "linux", reason="It asks Linux for each thread's priority.")
def test_every_thread_of_a_job_worker_has_a_lower_priority_but_not_the_idle_one():
    script = """
import os, threading, time
from pixrinse.workers.jobs.priority import yield_to_serving
thread = threading.Thread(target=time.sleep, args=[60], daemon=True)
thread.start()
yield_to_serving()
for task in (0, thread.native_id):
    print(os.getpriority(os.PRIO_PROCESS, task), os.sched_getscheduler(task))
"""
    expected = f"{min(19, os.nice(0) + 5)} {os.sched_getscheduler(0)}"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).splitlines() == [expected] * 2
