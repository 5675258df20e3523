"""For the console's tests: a small real service that can be stopped and started, and a page in Chromium."""

import json
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import expect

from pixrinse.app.gateway.server import Gateway
from pixrinse.models.profile import Profile
from pixrinse.workers.inference import warm_engine, work
from pixrinse.workers.jobs.runner import Runner
from pixrinse.workers.queue.memory import MemoryQueue
from pixrinse.workers.runtime.settings import Settings
from pixrinse.workers.store.evaluations import Evaluations

from pictures import zipped
from services import ROOT, eventually, free_port

SAMPLES = ROOT / "app/console/samples"
PHOTOS = [sample for sample in json.loads((SAMPLES / "samples.json").read_text()) if "credit" in sample]
LABELS = {sample["file"]: sample["label"] for sample in PHOTOS}
SECRET = "secret"
PHONE, DESKTOP = 360, 1280

expect.set_options(timeout=120_000)


def write_small_profile(folder):
    """ResNet-18 at 128 pixels still knows the samples. No worker loads `sd`."""
    folder.mkdir()
    shutil.copy(ROOT / "models/weights/default/labels.txt", folder)
    manifest = {
        "format_version": 1,
        "classifier": "resnet18.a1_in1k",
        "labels": "labels.txt",
        "input": {"size": 128, "resize": 128},
        "purifiers": {name: {"kind": name} for name in ("none", "jpeg", "wiener", "sd")},
        "default_purifier": "jpeg",
    }
    (folder / "profile.json").write_text(json.dumps(manifest))
    return Profile(folder)


class Site:
    """A gateway, a worker and a job worker in this process. Jobs wait while `jobs_may_run` is clear."""

    def __init__(self, folder):
        self.profile = write_small_profile(folder / "profile")
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.jobs_may_run = threading.Event()
        self._usual = {
            "home": folder / "home",
            "profile": str(self.profile.folder),
            "admin_token": "admin-token",
            "engine": "torch",
            "precision": "fp32",
        }
        self.settings = Settings(**self._usual)
        self.evaluations = Evaluations(self.settings.store())
        self._engine = warm_engine(self.settings, self.profile)
        self._runner = Runner(self.settings, self.evaluations, stopping=lambda: False)
        self._running = ExitStack()
        self._changes = None

    def restart(self, **changes):
        self.stop()
        self._changes = changes
        self.settings = Settings(**self._usual | changes)
        queue = MemoryQueue(self.settings.queue_size, SECRET, self.settings.served_purifiers(self.profile))
        gateway = Gateway(self.settings, self.profile, queue, "127.0.0.1", self.port)
        stop = threading.Event()
        pool = self._running.enter_context(ThreadPoolExecutor(3))
        pool.submit(gateway.run)
        pool.submit(work, self._engine, queue, stop)
        pool.submit(self._run_jobs, stop)
        self._running.callback(stop.set)
        self._running.callback(gateway.stop)
        headers = {"Authorization": f"Bearer {self.settings.admin_token}"}
        self.http = self._running.enter_context(httpx.Client(base_url=self.url, headers=headers, timeout=60))
        eventually(lambda: self.http.get("/readyz").is_success)

    def stop(self):
        self._running.close()
        self._changes = None

    def reset(self):
        """Running with its usual settings, and with nothing in the store."""
        if self._changes != {}:
            self.restart()
        for job in self.listed("evaluations"):
            self.http.post(f"/admin/evaluations/{job['id']}/cancel")
            self.http.delete(f"/admin/evaluations/{job['id']}")
        for dataset in self.listed("datasets"):
            self.http.delete(f"/admin/datasets/{dataset['id']}")
        self.jobs_may_run.set()

    def listed(self, kind):
        return self.http.get(f"/admin/{kind}").json()

    def add_dataset(self, name="samples"):
        return self.http.post("/admin/datasets", params={"name": name}, files={"file": sample_archive()}).json()["id"]

    def evaluate(self, dataset, **spec):
        """The id of a finished evaluation."""
        job = self.http.post("/admin/evaluations", json={"dataset": dataset, "attacks": []} | spec).json()["id"]
        eventually(lambda: not self.evaluations.get(job).active, 120)
        return job

    def _run_jobs(self, stop):
        while not stop.wait(0.02):
            for job in self.evaluations.pending() if self.jobs_may_run.is_set() else []:
                self._runner.run(job, job.missing()[0], SECRET)


def sample_archive(extra=None):
    files = {f"{label}/{name}": (SAMPLES / name).read_bytes() for name, label in LABELS.items()}
    return zipped(files | (extra or {}))


@pytest.fixture(scope="module")
def small_site(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("site"))
    yield site
    site.stop()


@pytest.fixture
def site(small_site):
    small_site.reset()
    return small_site


@pytest.fixture
def page(browser):
    """It fails the test on a script error, a breach of the security policy, or a request to anywhere else."""
    faults = []

    def refuse(route):
        faults.append(route.request.url)
        route.abort()

    def on_console(message):
        if message.type == "error" and "Failed to load" not in message.text:
            faults.append(message.text)

    with browser.new_context(reduced_motion="reduce") as context:
        context.set_default_timeout(120_000)
        context.route(lambda url: not url.startswith("http://127.0.0.1:"), refuse)
        context.on("weberror", lambda failure: faults.append(failure.error))
        context.on("console", on_console)
        context.on("dialog", lambda box: box.accept() if box.type == "confirm" else faults.append(box.message))
        yield context.new_page()
    assert not faults, faults


def press(page, name, role="button"):
    """Reaches a control with Tab alone, and presses Enter."""
    control = page.get_by_role(role, name=name, exact=True).first
    expect(control).to_be_enabled()
    for _ in range(200):
        if control.evaluate("element => element === document.activeElement"):
            return page.keyboard.press("Enter")
        page.keyboard.press("Tab")
    pytest.fail(f"Tab does not reach {name}")


def enter_token(page, token):
    page.get_by_label("Token", exact=True).fill(token)
    page.keyboard.press("Enter")


def open_as_admin(page, url):
    page.goto(url)
    page.locator("#account").click()
    enter_token(page, "admin-token")
    expect(page.locator("#account")).to_have_text("Sign out")


def choose_file(page, selector, name, content):
    page.set_input_files(selector, {"name": name, "mimeType": "application/octet-stream", "buffer": content})


def wait_until(page, condition):
    """Unlike a plain wait, it lets the page's intercepted requests go on."""
    return eventually(lambda: page.evaluate("true") and condition(), 120)


FIND_LAYOUT_FAULTS = """() => {
  const width = document.documentElement.clientWidth;
  const faults = document.documentElement.scrollWidth > width ? ["the page scrolls sideways"] : [];
  for (const element of document.querySelectorAll("header *, main *, dialog *")) {
    if (!element.checkVisibility()) continue;
    const box = element.getBoundingClientRect();
    const name = element.outerHTML.slice(0, 80);
    if (box.right > width + 1 || box.left < -1) faults.push(`off the screen: ${name}`);
    const control = element.matches("button, select, summary, .button, label.choice, #samples a");
    if (control && Math.min(box.width, box.height) < 32) faults.push(`too small to tap: ${name}`);
  }
  return faults;
}"""


def check_layout(page, name):
    """At both widths. PIXRINSE_TEST_SCREENSHOTS names a folder for a picture of each."""
    for width in (PHONE, DESKTOP):
        page.set_viewport_size({"width": width, "height": 800})
        if folder := os.environ.get("PIXRINSE_TEST_SCREENSHOTS"):
            page.screenshot(path=Path(folder, f"{name}-{width}.png"), full_page=True)
        faults = page.evaluate(FIND_LAYOUT_FAULTS)
        assert not faults, faults
