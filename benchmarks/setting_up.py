"""What it takes to get going: installs, starts, and a user's own model."""

import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from bench import HERE, PIXRINSE, Bench, Row, output_of, seconds_of
from online import CLIENTS, litserve_command
from servers import load, serving

from pixrinse.models.system.hardware import cores

VIT = "google/vit-base-patch16-224"
REQUIREMENTS = HERE.parent / "requirements"
INSTALLS = {
    "serving on a CPU": (["-r", REQUIREMENTS / "gateway.txt", "-r", REQUIREMENTS / "serving.txt"], "1,000 MB"),
    "the client": (["httpx", "pydantic"], "50 MB"),
}


def start(bench: Bench) -> Iterator[Row]:
    """Every model is downloaded already."""
    peer = _seconds_to_ready(litserve_command(workers=1, batch=1))
    with tempfile.TemporaryDirectory() as home:
        first = _seconds_to_ready([PIXRINSE, "serve"], PIXRINSE_HOME=home)
    yield Row("From an empty home to ready", "LitServe's start", first, peer, "s", "0.5x")
    yield Row("A later start", "The same", _seconds_to_ready([PIXRINSE, "serve"]), peer, "s")
    yield Row("`pixrinse --help`", "", seconds_of(output_of, [PIXRINSE, "--help"]), None, "s", "0.3 s")


def install(bench: Bench) -> Iterator[Row]:
    """Each is made as the manual says, in a folder of its own."""
    source = bench.scratch / "source"
    shutil.copytree(HERE.parent, source, ignore=shutil.ignore_patterns(".*", "build"), dirs_exist_ok=True)
    for purpose, (packages, target) in INSTALLS.items():
        with tempfile.TemporaryDirectory() as folder:
            for arguments in (packages, ["--no-deps", source]):
                output_of([sys.executable, "-m", "pip", "install", "--target", folder, *arguments])
            size = sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())
        yield Row(f"Installed size, for {purpose}", "", size / 10**6, None, "MB", target)


def own_model(bench: Bench) -> Iterator[Row]:
    """ViT-B, from `pixrinse init` to a defended service."""
    profile, seconds = bench.scratch / "vit", 10 * bench.scale
    shutil.rmtree(profile, ignore_errors=True)
    peers = []
    for workers in {1, cores()}:  # The first of these downloads the model.
        with serving(litserve_command(workers, 1, f"--transformers={VIT}")) as (url, _):
            peers.append(_rate(bench, url, seconds))
    init = seconds_of(output_of, [PIXRINSE, "init", VIT, "--out", profile])
    yield Row("`pixrinse init` of ViT-B", "", init, None, "s", "60 s")
    with serving([PIXRINSE, "serve"], PIXRINSE_PROFILE=str(profile)) as (url, _):
        ours = _rate(bench, url, seconds)
    yield Row("`/classify` with ViT-B", "Its undefended pipeline on LitServe", ours, max(peers), "images/s", "3x")


def _rate(bench: Bench, url: str, seconds: float) -> float:
    load(f"{url}/classify", bench.jpegs, cores())
    return load(f"{url}/classify", bench.jpegs, min(CLIENTS, 4 * cores()), seconds).per_second


def _seconds_to_ready(command: list[str], **env: str) -> float:
    started = time.perf_counter()
    with serving(command, **env):
        return time.perf_counter() - started
