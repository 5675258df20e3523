"""What one key can do to another: its longest wait, and the server's memory, while the first does its worst."""

import io
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import cycle

import httpx
import numpy as np
import psutil
from bench import HERE, PIXRINSE, Bench, Row, heading, line
from PIL import Image
from servers import memory_mb, serving

from pixrinse.app.client import Client

sys.path.append(str(HERE.parent / "tests"))
import costly

ADMIN_TOKEN = "the-benchmarks-own-admin-token"
BUSY, OTHER = ({"Authorization": f"Bearer {key}"} for key in ("busy", "other"))
STALLED_UPLOAD = (
    b"POST /classify HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer busy\r\nContent-Length: 100000\r\n\r\nstart"
)
CONNECTIONS = 600
PAUSE_S = 0.1  # Between the second key's calls, and between readings of the memory.


def crowding(bench: Bench) -> Iterator[Row]:
    print(heading("One key sends", "Another's longest wait, s", "Memory at its peak, MB"))
    waits, peaks = [], []
    settings = {"PIXRINSE_API_KEYS": "busy,other", "PIXRINSE_ADMIN_TOKEN": ADMIN_TOKEN}
    with serving([PIXRINSE, "serve"], **settings) as (url, server):
        for name, nuisance in _nuisances(bench, url).items():
            with _peak_memory(server) as readings, nuisance():
                waits.append(_longest_wait(bench, url))
            peaks.append(max(readings))
            print(line(name, f"{waits[-1]:.2f}", f"{peaks[-1]:,.0f}"), flush=True)
    yield Row("A second key's longest wait, while one key does its worst", "", max(waits), None, "s", "2 s")
    yield Row("The server's memory meanwhile, at its peak", "", max(peaks), None, "MB", "2,500 MB")


def _nuisances(bench: Bench, url: str) -> dict[str, Callable]:
    """Each is a context manager, during which the first key is at work."""
    single, batch = f"{url}/classify", f"{url}/classify/batch"
    large = bench.large["48-megapixel JPEG"]
    return {
        "JPEGs of 2,000 scans": partial(_posting, single, [costly.many_scans(2000)], 16),
        "TIFFs of one huge tile": partial(_posting, single, [costly.huge_tile()], 16),
        "AVIFs that understate their size": partial(_posting, single, [costly.understated_avif(8000)], 16),
        "Uploads that stall": partial(_connected, url, STALLED_UPLOAD),
        "Connections that say nothing": partial(_connected, url, b""),
        "Batches of 48-megapixel JPEGs": partial(_posting, batch, large * 4, 4),
        "PNGs of 120 MB": partial(_posting, single, [_noise_png(5500)], 4),
        "Batches of 64 photos": partial(_posting, batch, bench.jpegs[:64], 4),
        "Requests for certificates": partial(_posting, f"{url}/certify?samples=100", bench.jpegs[:1], 4),
        "Photos, during an evaluation": partial(_evaluating, bench, url),
    }


def _longest_wait(bench: Bench, url: str) -> float:
    waits, photos = [], cycle(bench.jpegs)
    end = time.monotonic() + max(5, 15 * bench.scale)
    while (sent := time.monotonic()) < end:
        httpx.post(f"{url}/classify", files={"file": next(photos)}, headers=OTHER, timeout=60).raise_for_status()
        waits.append(time.monotonic() - sent)
        time.sleep(PAUSE_S)
    return max(waits)


@contextmanager
def _repeating(function: Callable[[], object], threads: int) -> Iterator[None]:
    done = threading.Event()

    def repeat() -> None:
        while not done.wait(PAUSE_S):
            function()

    with ThreadPoolExecutor(threads) as pool:
        futures = [pool.submit(repeat) for _ in range(threads)]
        try:
            yield
        finally:
            done.set()
    for future in futures:
        future.result()


@contextmanager
def _peak_memory(server: psutil.Process) -> Iterator[list[float]]:
    readings = []
    with _repeating(lambda: readings.append(memory_mb(server)), 1):
        yield readings


@contextmanager
def _posting(url: str, files: list[bytes], clients: int) -> Iterator[None]:
    def post() -> None:
        with suppress(httpx.TransportError):  # The server may refuse an upload before it has all arrived.
            client.post(url, files=[("file", ("photo", io.BytesIO(file))) for file in files])

    with httpx.Client(headers=BUSY, timeout=120) as client, _repeating(post, clients):
        yield


@contextmanager
def _connected(url: str, sent: bytes) -> Iterator[None]:
    with ExitStack() as stack:
        for _ in range(CONNECTIONS):
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", httpx.URL(url).port)))
            connection.sendall(sent)
        yield


@contextmanager
def _evaluating(bench: Bench, url: str) -> Iterator[None]:
    """Lasts until the job has ended, so that all of its memory is seen. At full scale, it runs the default suite."""
    attacks = None if bench.scale >= 1 else [{"name": "aware", "steps": 2}]
    with Client(url, token=ADMIN_TOKEN) as admin, _posting(f"{url}/classify", bench.jpegs[:1], 16):
        dataset = admin.upload_dataset(bench.folder(2))
        job = admin.evaluate(dataset.id, attacks=attacks)
        yield
        admin.wait(job.id, progress=False, timeout=3600)


def _noise_png(side: int) -> bytes:
    buffer = io.BytesIO()
    pixels = np.random.default_rng(0).integers(256, size=(side, side, 4), dtype=np.uint8)
    Image.fromarray(pixels).save(buffer, "PNG", compress_level=0)
    return buffer.getvalue()
