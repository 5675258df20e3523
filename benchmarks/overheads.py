"""The CPU time that the parts round the engine spend on an image. The engine here takes none."""

import asyncio
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import psutil
from bench import HERE, PIXRINSE, Bench, Row
from online import MANY_CLIENTS
from servers import cpu_seconds, load, redis, running, serving

from pixrinse.models.engines.base import Sample
from pixrinse.models.images import decode
from pixrinse.workers.queue.fairness import Party
from pixrinse.workers.queue.messages import Task
from pixrinse.workers.queue.redis.dispatcher import RedisDispatcher
from pixrinse.workers.queue.redis.wire import Keys

IN_FLIGHT = 256  # As in front of a GPU, so that the worker takes whole batches.


def gateways(bench: Bench) -> Iterator[Row]:
    with _queue() as (env, *_), serving([PIXRINSE, "gateway"], **env) as (url, gateway):

        def spent() -> np.ndarray:
            [loop] = (thread for thread in gateway.threads() if thread.id == gateway.pid)
            return np.array([cpu_seconds(gateway), loop.user_time + loop.system_time])

        load(f"{url}/classify", bench.jpegs[:1], MANY_CLIENTS)
        before = spent()
        count = len(load(f"{url}/classify", bench.jpegs, MANY_CLIENTS, 5 * bench.scale).answers)
        whole, loop = 1000 * (spent() - before) / count
    yield Row("A gateway's CPU time for a JPEG, with its decoders'", "", whole, None, "ms", "1.5 ms")
    yield Row("The same, for its event loop alone", "", loop, None, "ms")


def queue(bench: Bench) -> Iterator[Row]:
    """Tasks go straight to the queue, as one gateway could not fill it."""
    with _queue() as (env, *parts):
        count, seconds = asyncio.run(_fill(bench, env["PIXRINSE_REDIS_URL"], parts))
    for name, spent in zip(["Redis", "A worker, outside its engine"], seconds, strict=True):
        yield Row(f"{name}, on one core", "", count / max(spent, 1e-3), None, "images/s", "10,000")


@contextmanager
def _queue() -> Iterator[tuple[dict[str, str], psutil.Process, psutil.Process]]:
    with redis() as (env, server), running([sys.executable, str(HERE / "instant_worker.py")], **env) as worker:
        yield env, server, worker


async def _fill(bench: Bench, url: str, parts: list[psutil.Process]) -> tuple[int, np.ndarray]:
    """The number of tasks that were answered, and the CPU seconds of each part."""
    dispatcher = RedisDispatcher(url, Keys(bench.profile), IN_FLIGHT, "secret", share_secret=False)
    sample = Sample(decode(bench.jpegs[0], bench.profile.manifest.input), 0)
    purifier = bench.profile.manifest.default_purifier

    async def caller(name: str, until: float) -> int:
        count = 0
        while time.monotonic() < until:
            await dispatcher.submit(Task(f"{name}.{count}", "classify", purifier, sample, until + 30), Party(name))
            count += 1
        return count

    async with dispatcher.connected():
        while not dispatcher.workers():
            await asyncio.sleep(0.1)
        before, until = np.array([cpu_seconds(part) for part in parts]), time.monotonic() + 4 * bench.scale
        counts = await asyncio.gather(*(caller(str(number), until) for number in range(IN_FLIGHT)))
    return sum(counts), [cpu_seconds(part) for part in parts] - before
