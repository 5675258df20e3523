"""The batching loop."""

import logging
import signal
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from pixrinse.models.engines import load_engine
from pixrinse.models.engines.base import Engine, Sample
from pixrinse.models.errors import ServiceError
from pixrinse.models.profile import Profile
from pixrinse.workers.messages import Reply, Task, too_late
from pixrinse.workers.settings import Settings
from pixrinse.workers.transports.base import Inbox
from pixrinse.workers.transports.redis_inbox import RedisInbox
from pixrinse.workers.transports.wire import Keys

log = logging.getLogger(__name__)


def run_worker(settings: Settings) -> None:
    """Serve the Redis queue until a signal comes, then finish the batches in hand."""
    profile = settings.load_profile()
    inbox = RedisInbox(settings.require_redis(), Keys(profile))
    engine = warm_engine(settings, profile)
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    work(engine, inbox, stop)


def warm_engine(settings: Settings, profile: Profile) -> Engine:
    engine = load_engine(profile, settings.home / "engines", settings.engine, settings.precision, settings.threads)
    size = profile.manifest.input.size
    engine.classify(profile.manifest.default_purifier, [Sample(np.full((size, size, 3), 128, np.uint8), 0)])
    return engine


def work(engine: Engine, inbox: Inbox, stop: threading.Event) -> None:
    """Answer tasks until `stop` is set. A batch is whatever gathered during the last one, so nothing waits for it."""

    def stream() -> None:
        try:
            while not stop.is_set():
                if tasks := inbox.take(engine.batch_size):
                    inbox.answer(run_batch(engine, tasks))
        finally:
            stop.set()  # A worker that has lost a stream must not go on looking healthy.

    with inbox.announced(engine.name), ThreadPoolExecutor(engine.streams, "stream") as pool:
        log.info("Ready: %s, streams: %d", engine.name, engine.streams)
        for running in [pool.submit(stream) for _ in range(engine.streams)]:
            running.result()


def run_batch(engine: Engine, tasks: list[Task]) -> list[Reply]:
    replies = []
    groups = defaultdict(list)
    for task in tasks:
        if task.deadline < time.monotonic():
            replies.append(Reply(task.id, too_late()))
        else:
            groups[task.operation, task.purifier].append(task)
    return replies + [reply for group in groups.values() for reply in _run_alike(engine, group)]


def _run_alike(engine: Engine, tasks: list[Task]) -> list[Reply]:
    first, started = tasks[0], time.perf_counter()
    operation = getattr(engine, first.operation)
    try:
        outputs = operation(first.purifier, [task.sample for task in tasks])
    except Exception as error:
        if len(tasks) > 1:  # Find the image at fault, and spare its batch-mates.
            return [reply for task in tasks for reply in _run_alike(engine, [task])]
        log.exception("Request %s failed", first.id)
        failure = ServiceError("inference_failed", "The defence failed on this image. The worker's log says why.")
        return [Reply(first.id, error if isinstance(error, ServiceError) else failure)]
    elapsed_ms = (time.perf_counter() - started) * 1000
    return [Reply(task.id, output, elapsed_ms) for task, output in zip(tasks, outputs, strict=True)]
