"""/classify beside LitServe, and through Redis."""

import itertools
import statistics
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np
from bench import HERE, PIXRINSE, Bench, Row, heading, line
from servers import Load, load, memory_mb, redis, running, serving

from pixrinse.models.engines import load_engine
from pixrinse.models.engines.base import Sample
from pixrinse.models.engines.noise import noise_seed
from pixrinse.models.images import decode
from pixrinse.models.looks import first_look_of, is_unsure
from pixrinse.models.system.hardware import cores, has_vnni
from pixrinse.workers.runtime.secrets import noise_secret
from pixrinse.workers.runtime.settings import read_settings

CLIENTS, MANY_CLIENTS = 16, 64
PHOTO = "12-megapixel JPEG"
UNDEFENDED = "Undefended fp32 ResNet-50 on LitServe"
INT8 = "Undefended int8 OpenVINO ResNet-50 on LitServe"


@dataclass
class Measured:
    busy: float
    alone: Load | None = None
    large_ms: dict[str, float] = field(default_factory=dict)
    large_busy: float = 0
    memory_mb: float = 0


def classify(bench: Bench) -> Iterator[Row]:
    close_calls = _close_calls(bench)
    print(f"\n{len(close_calls)} of the {len(bench.jpegs)} photos take both looks.")
    print(heading("Server", f"Requests a second, {CLIENTS} clients", "Median ms, 1 client", "Memory, MB"))
    with serving([PIXRINSE, "serve"]) as server:
        ours = _measure(bench, "pixrinse serve", *server, seconds=8, alone=True, large=True)
        forced = load(f"{server[0]}/classify", close_calls, CLIENTS, 4 * bench.scale).per_second
    # Batching only delays a lone client, so latency and the large files are measured without it.
    settings = list(itertools.product({1, cores()}, (1, 4, 8)))
    peers = [_litserve(bench, "fp32", *setting) for setting in settings]
    goal = "6x" if has_vnni() else "3.5x"  # Without VNNI, int8 gains less.
    lone = [peer for peer in peers if peer.alone]
    yield Row(f"`/classify`, {CLIENTS} clients", UNDEFENDED, ours.busy, max(p.busy for p in peers), "images/s", goal)
    quickest = min(peer.alone.median_ms for peer in lone)
    yield Row("`/classify`, median of one client", "The same", ours.alone.median_ms, quickest, "ms", "4x")
    busiest = max(peer.large_busy for peer in lone)
    yield Row(f"{PHOTO}, {CLIENTS} clients", "The same", ours.large_busy, busiest, "images/s", "4x")
    for name, ms in ours.large_ms.items():
        quickest = min(peer.large_ms[name] for peer in lone)
        yield Row(
            f"{name}, one client", "The same", ms, quickest, "ms", "2.5x" if name.endswith(("PNG", "HEIC")) else "4x"
        )
    graph = bench.scratch / "int8.xml"
    subprocess.run([sys.executable, HERE / "int8_peer.py", bench.folder(32), graph], check=True, capture_output=True)
    int8 = [_litserve(bench, "int8", *setting, f"--int8={graph}") for setting in settings if setting[1] < 8]
    busiest = max(peer.busy for peer in int8)
    yield Row(f"`/classify`, {CLIENTS} clients", INT8, ours.busy, busiest, "images/s", "1.25x")
    yield Row("The same, with every image taking both looks", "The same", forced, busiest, "images/s")
    quickest = min(peer.alone.median_ms for peer in int8 if peer.alone)
    yield Row("`/classify`, median of one client", "The same", ours.alone.median_ms, quickest, "ms")
    hosted = max(_litserve(bench, "our engine", cores(), batch, "--defended").busy for batch in (1, 4))
    yield Row(f"`/classify`, {CLIENTS} clients", "Our engine on LitServe", ours.busy, hosted, "images/s", "1x")
    with redis() as (env, _), running([PIXRINSE, "worker"], **env), serving([PIXRINSE, "gateway"], **env) as server:
        queued = _measure(bench, "pixrinse gateway, with a worker and Redis", *server, seconds=8)
    yield Row("The same through Redis", "Embedded", queued.busy, ours.busy, "images/s", "0.85x")
    yield Row("A warm server's memory", "", ours.memory_mb, None, "MB", "550 MB")

    spans = {name: statistics.median(a["timing_ms"][name] for a in ours.alone.answers) for name in ("decode", "queue")}
    spans["inference"] = statistics.median(answer["timing_ms"]["inference"] for answer in ours.alone.answers)
    spans["HTTP, and the client"] = ours.alone.median_ms - sum(spans.values())
    print(heading("A lone request", "Median ms"), *(line(name, f"{ms:.2f}") for name, ms in spans.items()), sep="\n")


def service(bench: Bench) -> Iterator[Row]:
    """A gateway, Redis and a worker, under enough load for a GPU."""
    with redis() as (env, _), running([PIXRINSE, "worker"], **env), serving([PIXRINSE, "gateway"], **env) as (url, _):
        load(f"{url}/classify", bench.jpegs, MANY_CLIENTS)
        rate = load(f"{url}/classify", bench.jpegs, MANY_CLIENTS, 8 * bench.scale).per_second
    yield Row(f"`/classify` through Redis, {MANY_CLIENTS} clients", "", rate, None, "images/s")


def _close_calls(bench: Bench) -> list[bytes]:
    """The photos of which the service's first look is unsure. A caller who wants to cost most sends only these."""
    settings, manifest = read_settings(), bench.profile.manifest
    engine = load_engine(bench.profile, settings.home / "engines", settings.engine, settings.precision)
    margin = engine.traits(manifest.default_purifier).margin
    if not margin:
        return bench.jpegs

    def is_close(file: bytes) -> bool:
        pixels = decode(file, manifest.input)
        sample = Sample(pixels, noise_seed(pixels, secret))
        return is_unsure(np, engine.look(first_look_of(manifest.default_purifier), [sample]), margin)[0]

    secret = noise_secret(settings)
    with ThreadPoolExecutor(engine.streams) as pool:
        return list(itertools.compress(bench.jpegs, pool.map(is_close, bench.jpegs)))


def litserve_command(workers: int, batch: int, *extra: str) -> list[str]:
    options = [f"--workers={workers}", f"--threads={cores() // workers}", f"--batch={batch}", *extra]
    return [sys.executable, str(HERE / "litserve_peer.py"), *options]


def _litserve(bench: Bench, kind: str, workers: int, batch: int, *extra: str) -> Measured:
    name = f"LitServe, {kind}, workers {workers}, batch {batch}"
    with serving(litserve_command(workers, batch, *extra)) as server:
        alone = batch == 1 and kind != "our engine"
        return _measure(bench, name, *server, seconds=4, alone=alone, large=alone and kind == "fp32")


def _measure(bench: Bench, name: str, url: str, process, seconds: float, alone=False, large=False) -> Measured:
    url += "/classify"
    load(url, bench.jpegs, CLIENTS, bench.scale)
    result = Measured(load(url, bench.jpegs, CLIENTS, seconds * bench.scale).per_second)
    if alone:
        result.alone = load(url, bench.jpegs, 1, 2 * bench.scale, calls=3)
    result.memory_mb = memory_mb(process)
    latency = f"{result.alone.median_ms:.1f}" if alone else ""
    print(line(name, f"{result.busy:.1f}", latency, f"{result.memory_mb:.0f}"), flush=True)
    if large:
        result.large_ms = {
            n: load(url, files, 1, bench.scale, bench.count(3)).median_ms for n, files in bench.large.items()
        }
        result.large_busy = load(url, bench.large[PHOTO], CLIENTS, 2 * bench.scale, bench.count(2)).per_second
    return result
