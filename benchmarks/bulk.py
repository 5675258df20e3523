"""Many files at once, beside the decoder and the engine in a bare loop; and what each stage costs."""

import asyncio
import math
import os
import statistics
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench import PIXRINSE, Bench, Row, heading, line, seconds_of
from servers import load, memory_mb, running, serving

from pixrinse.models.assurance.guard import Guard
from pixrinse.models.assurance.signatures import LENGTH, PER_CALLER, Original
from pixrinse.models.engines import load_engine
from pixrinse.models.engines.base import Engine, Sample
from pixrinse.models.engines.noise import draw_noise, noise_seed
from pixrinse.models.images import decode
from pixrinse.models.looks import first_look_of
from pixrinse.models.system.hardware import cores
from pixrinse.workers.runtime.settings import read_settings
from pixrinse.workers.store.datasets import Datasets
from pixrinse.workers.store.files import Store

FEW, MANY, PER_CALL, DATASET = 10, 10_000, 250, 50_000
BARE = "Our decoder and engine in a bare loop"


def bulk(bench: Bench) -> Iterator[Row]:
    engine, many = _engine(bench), bench.count(MANY, 2 * FEW)
    per_call = min(PER_CALL, many // 2)
    _bare_loop(bench, engine, FEW)
    bare = {FEW: _bare_loop(bench, engine, FEW), many: _bare_loop(bench, engine, many // 5)}
    print(heading("Files", "`/classify/batch`, server MB", "`pixrinse classify`, peak MB"))
    with serving([PIXRINSE, "serve"]) as (url, server):
        load(f"{url}/classify/batch", bench.jpegs, 1, parts=FEW)
        for count, parts in [(FEW, FEW), (many, per_call)]:
            target = "" if count == FEW else "0.85x"
            rate = load(f"{url}/classify/batch", bench.jpegs, 1, calls=count // parts, parts=parts).per_second
            yield Row(f"`/classify/batch`, {count:,} files", BARE, rate, bare[count], "images/s", target)
            rate, peak = _command(bench, count)
            yield Row(f"`pixrinse classify`, {count:,} files", "The same", rate, bare[count], "images/s", target)
            print(line(f"{count:,}", f"{memory_mb(server):.0f}", f"{peak:.0f}"), flush=True)


def importing(bench: Bench) -> Iterator[Row]:
    """A labelled dataset into a store, which takes 200 KB of the temporary folder for each image."""
    folder = bench.folder(count := bench.count(DATASET, 2 * FEW))
    paths = sorted(folder.glob("*.jpg"))
    labels = folder / "labels.txt"
    labels.write_text(
        "".join(f"{path.name} {number % len(bench.profile.labels)}\n" for number, path in enumerate(paths))
    )

    def decode_one(path: Path) -> None:
        decode(path.read_bytes(), bench.profile.manifest.input)

    with ThreadPoolExecutor(cores()) as pool:
        theirs = seconds_of(lambda: list(pool.map(decode_one, paths)))
    with tempfile.TemporaryDirectory() as store:
        ours = seconds_of(Datasets(Store(store)).add, folder, bench.profile)
    labels.unlink()
    yield Row(f"Importing {count:,} images", "Only decoding them, on every core", ours, theirs, "s", "0.8x")


def stages(bench: Bench) -> Iterator[Row]:
    """The CPU time of each stage, on one thread."""
    engine, manifest = _engine(bench, threads=1), bench.profile.manifest
    name, spent = manifest.default_purifier, {}
    looks = {"First look": first_look_of(name)} if engine.traits(name).margin else {}
    looks["Full look"] = name
    guard, loop = Guard(), asyncio.new_event_loop()
    for _ in range(PER_CALLER):
        guard.memory.add("caller", os.urandom(LENGTH), Original(0, math.inf))

    def timed(stage: str, function, *arguments):
        started = time.process_time()
        result = function(*arguments)
        spent.setdefault(stage, []).append((time.process_time() - started) * 1000)
        return result

    for file in bench.jpegs[: bench.count(100, 5)]:
        pixels = timed("Decoding and resizing", decode, file, manifest.input)
        seed = timed("The keyed hash", noise_seed, pixels, "secret")
        sample = Sample(pixels, seed)
        timed("The guard, with a full history", loop.run_until_complete, guard.recognise("caller", sample))
        for title, look in looks.items():
            traits = engine.traits(look)
            noise = timed(f"{title}: drawing the noise", draw_noise, seed, traits.noise_shape)
            inputs = pixels[None], noise[None], traits.strengths([sample])
            images = timed(f"{title}: the purifier", engine._purify, look, *inputs)
            timed(f"{title}: the classifier", engine._classify, look, images)
    print(heading(f"Stage, on {engine.name}", "Median CPU ms"))
    print(*(line(stage, f"{statistics.median(ms):.2f}") for stage, ms in spent.items()), sep="\n")
    yield from ()


def _engine(bench: Bench, threads: int | None = None) -> Engine:
    settings = read_settings()
    return load_engine(bench.profile, settings.home / "engines", settings.engine, settings.precision, threads)


def _bare_loop(bench: Bench, engine: Engine, count: int) -> float:
    """Every stream reads, decodes and classifies its own files."""
    manifest, paths = bench.profile.manifest, list(bench.folder(count).iterdir())
    size = min(engine.batch_size, -(-count // engine.streams))

    def classify(start: int) -> None:
        images = [decode(path.read_bytes(), manifest.input) for path in paths[start : start + size]]
        engine.classify(manifest.default_purifier, [Sample(pixels, noise_seed(pixels, "secret")) for pixels in images])

    with ThreadPoolExecutor(engine.streams) as pool:
        list(pool.map(classify, [0] * engine.streams))
        started = time.perf_counter()
        list(pool.map(classify, range(0, count, size)))
    return count / (time.perf_counter() - started)


def _command(bench: Bench, count: int) -> tuple[float, float]:
    """Files a second, from the start of the process to its end; and its peak memory."""
    command, peak = [PIXRINSE, "classify", str(bench.folder(count)), "--json"], 0.0
    started = time.perf_counter()
    with running(command) as process:
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss / 2**20)
            time.sleep(0.05)
        assert process.returncode == 0
    return count / (time.perf_counter() - started), peak
