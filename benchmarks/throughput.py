"""Measures /classify, defence included, beside an undefended ResNet-50 on LitServe, in one run."""

import argparse
import asyncio
import io
import itertools
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import aiohttp
import psutil
from PIL import Image, ImageOps

from pixrinse.models.hardware import cores

PIXRINSE = str(Path(sys.executable).with_name("pixrinse"))
PEER = [sys.executable, str(Path(__file__).with_name("litserve_peer.py"))]


@dataclass
class Result:
    per_second: float
    alone_ms: float
    memory_mb: float


def jpegs(folder: Path) -> list[bytes]:
    files = []
    for path in sorted(p for p in folder.rglob("*") if p.suffix.lower() in (".jpg", ".jpeg", ".png"))[:1000]:
        buffer = io.BytesIO()
        ImageOps.fit(Image.open(path).convert("RGB"), (500, 375)).save(buffer, "JPEG", quality=90)
        files.append(buffer.getvalue())
    return files or sys.exit(f"There are no photos in {folder}.")


@contextmanager
def serving(command: list[str]) -> Iterator[tuple[str, psutil.Process]]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    with tempfile.TemporaryFile("w+") as log:
        process = psutil.Popen([*command, "--port", str(port)], stdout=log, stderr=subprocess.STDOUT)
        try:
            deadline = time.monotonic() + 600
            while process.poll() is None and time.monotonic() < deadline:
                with suppress(OSError), urllib.request.urlopen(f"{url}/readyz"):
                    break
                time.sleep(0.5)
            else:
                log.seek(0)
                sys.exit(f"{command} did not start:\n{log.read()}")
            yield url, process
        finally:
            with suppress(psutil.NoSuchProcess):
                for member in [*process.children(recursive=True), process]:
                    member.kill()
            process.wait()


async def load(url: str, files: list[bytes], clients: int, seconds: float) -> tuple[float, float]:
    """Requests a second, and the median latency in milliseconds. Any failed request stops the benchmark."""
    latencies, queue, started = [], itertools.cycle(files), time.perf_counter()

    async def client(session: aiohttp.ClientSession) -> None:
        while (sent := time.perf_counter()) < started + seconds:
            form = aiohttp.FormData()
            form.add_field("file", next(queue), filename="photo.jpg", content_type="image/jpeg")
            async with session.post(f"{url}/classify", data=form) as response:
                assert "class_id" in await response.json()
            latencies.append(time.perf_counter() - sent)

    async with aiohttp.ClientSession(raise_for_status=True) as session:
        await asyncio.gather(*(client(session) for _ in range(clients)))
    return len(latencies) / (time.perf_counter() - started), statistics.median(latencies) * 1000


def measure(name: str, command: list[str], files: list[bytes], seconds: float) -> Result:
    with serving(command) as (url, process):
        asyncio.run(load(url, files, 16, seconds / 4))
        per_second, _ = asyncio.run(load(url, files, 16, seconds))
        _, alone_ms = asyncio.run(load(url, files, 1, seconds / 4))
        memory_mb = sum(p.memory_info().rss for p in [process, *process.children(recursive=True)]) / 2**20
    print(f"| {name} | {per_second:.1f} | {alone_ms:.1f} | {memory_mb:.0f} |", flush=True)
    return Result(per_second, alone_ms, memory_mb)


def main() -> None:
    data = os.environ.get("PIXRINSE_TEST_DATA")
    photos = Path(data, "photos-train") if data else Path(__file__).parents[1] / "models/samples"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=Path, default=photos, help="a folder of photos")
    parser.add_argument("--seconds", type=float, default=15, help="of load on each server")
    args = parser.parse_args()
    files = jpegs(args.photos)
    print(f"{len(files)} JPEGs of 500x375, {cores()} cores\n")
    print("| Server | Requests a second, 16 clients | Median ms, 1 client | Memory, MB |\n|---|---|---|---|")
    peers = []
    for workers, batch in itertools.product(sorted({1, cores()}), (1, 4, 8)):
        options = [f"--workers={workers}", f"--threads={cores() // workers}", f"--batch={batch}"]
        peers.append(measure(f"LitServe, workers {workers}, batch {batch}", PEER + options, files, args.seconds))
    ours = measure("pixrinse", [PIXRINSE, "serve"], files, args.seconds)
    print(f"\nThroughput: {ours.per_second / max(p.per_second for p in peers):.2f} times LitServe's best")
    print(f"Latency: {min(p.alone_ms for p in peers) / ours.alone_ms:.2f} times quicker than LitServe's best")


if __name__ == "__main__":
    main()
