import csv
import gc
import os
from pathlib import Path

import pytest
from huggingface_hub import constants
from hypothesis import HealthCheck, settings
from playwright.sync_api import sync_playwright
from puppet import start  # noqa: F401

from pixrinse.models.loading.hub import classifier_weights
from pixrinse.models.profile import Profile

from services import ROOT, Deployment, lacking, program

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
# A mirror may ask for an endless timeout, which overflows in the hub's HTTP client.
constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, 3600)
os.environ["HF_HUB_ETAG_TIMEOUT"] = str(constants.HF_HUB_ETAG_TIMEOUT)

# `make test-slow` runs these: whatever trains a network, or starts many servers.
SLOW = (
    "trials/",
    "test_reproduce",
    "test_idp",
    "test_training",
    "test_latent_training",
    "test_own_model",
    "test_harden",
    "test_examples",
    "test_benchmarks",
)
# These take longest. They start first, so that neither process of a parallel run is left with one at the end.
FIRST = ("test_evaluations", "test_defence", "test_console", "test_docs", "test_examples", "test_harden")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not item.path.name.startswith(FIRST))
    for item in items:
        if item.nodeid.removeprefix("tests/").startswith(SLOW):
            item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    gc.freeze()  # Or each of the many collections in a job would go through all that the tests have imported.


def pytest_sessionfinish():
    gc.unfreeze()


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="run the trials at full size, and print their figures")


@pytest.fixture(scope="session")
def data():
    folder = Path(os.environ.get("PIXRINSE_TEST_DATA", "/nonexistent"))
    return folder.resolve() if folder.is_dir() else lacking("the public test data, in PIXRINSE_TEST_DATA")


@pytest.fixture(scope="session")
def photos(data):
    """The evaluation photos, as (path, label)."""
    rows = csv.DictReader((data / "photos-eval/labels.csv").read_text().splitlines())
    return [(data / "photos-eval" / row["filename"], int(row["label"])) for row in rows]


@pytest.fixture(scope="session")
def profile():
    return Profile()


@pytest.fixture(scope="session")
def embedded(tmp_path_factory, profile):
    """A true first start, apart from the download, under a guard. Its export serves all other tests."""
    for name in (profile.manifest.classifier, "resnet18.a1_in1k"):
        classifier_weights(name)
    folder = tmp_path_factory.mktemp("embedded")
    (folder / "tmp").mkdir()
    # The processes of a parallel run share one export, and so one record of what the guard saw.
    whole_run = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        whole_run = whole_run.parent
    cache = Path(os.environ.get("PIXRINSE_TEST_ENGINES") or whole_run / "engine-cache").resolve()
    cache.mkdir(exist_ok=True)
    (folder / "home").mkdir()
    (folder / "home/engines").symlink_to(cache)
    # Telemetry turns itself off when CI is set, which would hide it from the guard.
    path = os.pathsep.join(filter(None, [str(ROOT / "tests/guard"), os.environ.get("PYTHONPATH")]))
    guard = {"PYTHONPATH": path, "GUARD_LOG": whole_run / "guard", "CI": "", "TMPDIR": folder / "tmp"}
    with Deployment(folder, **guard) as deployment:
        deployment.guard_log = guard["GUARD_LOG"]
        deployment.http = deployment.client(deployment.start("serve"))
        yield deployment


@pytest.fixture(scope="session")
def engines(embedded):
    return embedded.settings["home"] / "engines"


def with_warm_cache(folder, engines):
    (folder / "home").mkdir()
    (folder / "home/engines").symlink_to(engines)
    return Deployment(folder)


@pytest.fixture(scope="session")
def distributed(tmp_path_factory, engines):
    """Two gateways and two workers and a job worker on a real Redis."""
    with with_warm_cache(tmp_path_factory.mktemp("distributed"), engines) as deployment:
        deployment.start_redis()
        gateways = [deployment.start("gateway") for _ in range(2)]
        for worker in [deployment.start("worker") for _ in range(2)]:
            worker.wait_for("Ready")
        deployment.start("worker", "--jobs")
        deployment.http = deployment.client(*gateways)
        yield deployment


@pytest.fixture(scope="session", params=["embedded", "distributed"])
def http(request):
    return request.getfixturevalue(request.param).http


@pytest.fixture
def deployment(tmp_path, engines):
    with with_warm_cache(tmp_path, engines) as deployment:
        yield deployment


@pytest.fixture(scope="module")
def browser():
    """Not for the whole session: while Playwright runs, no other event loop can."""
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"), args=quiet)
