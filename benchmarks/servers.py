"""Servers on loopback, and the load that is put on them."""

import asyncio
import io
import itertools
import os
import socket
import statistics
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import aiohttp
import psutil


@dataclass
class Load:
    per_second: float
    median_ms: float
    answers: list[dict]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def memory_mb(process: psutil.Process) -> float:
    with suppress(psutil.NoSuchProcess):
        return sum(member.memory_info().rss for member in [process, *process.children(recursive=True)]) / 2**20
    return 0


def cpu_seconds(process: psutil.Process) -> float:
    """With that of its children, living or not."""
    return sum(sum(member.cpu_times()[:4]) for member in [process, *process.children(recursive=True)])


@contextmanager
def running(command: list[str], ready: Callable[[], object] = lambda: None, **env: str) -> Iterator[psutil.Process]:
    """`ready` raises OSError until the process is."""
    with tempfile.TemporaryFile("w+") as log:
        process = psutil.Popen(command, stdout=log, stderr=subprocess.STDOUT, env=os.environ | env)
        try:
            deadline = time.monotonic() + 600
            while process.poll() is None and time.monotonic() < deadline:
                with suppress(OSError):
                    ready()
                    break
                time.sleep(0.05)
            else:
                log.seek(0)
                raise RuntimeError(f"{command} did not start:\n{log.read()}")
            yield process
        finally:
            with suppress(psutil.NoSuchProcess):
                for member in [*process.children(recursive=True), process]:
                    member.kill()
            process.wait()


@contextmanager
def serving(command: list[str], **env: str) -> Iterator[tuple[str, psutil.Process]]:
    url = f"http://127.0.0.1:{(port := free_port())}"
    with running(
        [*command, f"--port={port}"], lambda: urllib.request.urlopen(f"{url}/readyz").close(), **env
    ) as server:
        yield url, server


@contextmanager
def redis() -> Iterator[tuple[dict[str, str], psutil.Process]]:
    """Gives the setting that points to it."""
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port := free_port()), "--save", ""]
    with running(command, lambda: socket.create_connection(("127.0.0.1", port)).close()) as process:
        yield {"PIXRINSE_REDIS_URL": f"redis://127.0.0.1:{port}"}, process


def load(url: str, files: list[bytes], clients: int, seconds: float = 0, calls: int = 1, parts: int = 1) -> Load:
    """Each client goes on for `seconds`, and for at least `calls`. Any failed request stops the benchmark."""
    latencies, answers, queue = [], [], itertools.cycle(files)

    async def client(session: aiohttp.ClientSession, until: float) -> None:
        for call in itertools.count():
            if (sent := time.perf_counter()) > until and call >= calls:
                return
            form = aiohttp.FormData()
            for file in itertools.islice(queue, parts):
                form.add_field("file", io.BytesIO(file) if len(file) > 2**20 else file, filename="photo")
            async with session.post(url, data=form) as response:
                answer = await response.json()
            latencies.append(time.perf_counter() - sent)
            answers.extend(answer.get("results", [answer]))

    async def run() -> float:
        async with aiohttp.ClientSession(raise_for_status=True) as session:
            started = time.perf_counter()
            await asyncio.gather(*(client(session, started + seconds) for _ in range(clients)))
            return time.perf_counter() - started

    elapsed = asyncio.run(run())
    assert all("class_id" in answer for answer in answers)
    return Load(len(answers) / elapsed, statistics.median(latencies) * 1000, answers)
