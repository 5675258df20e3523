"""The batching loop."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from pixrinse.models.engines import load_engine
from pixrinse.models.engines.base import DeviceError, Engine, Sample
from pixrinse.models.errors import CallerError, ServiceError
from pixrinse.models.profile import Profile
from pixrinse.workers.queue.base import Inbox
from pixrinse.workers.queue.messages import Reply, Task, too_late
from pixrinse.workers.queue.redis.inbox import RedisInbox
from pixrinse.workers.queue.redis.wire import Keys
from pixrinse.workers.runtime.lifecycle import Pulse, on_stop_signal
from pixrinse.workers.runtime.logs import fields, requests
from pixrinse.workers.runtime.settings import Settings

log = logging.getLogger(__name__)


def run_worker(settings: Settings) -> None:
    """Serve the Redis queue until a signal comes, then finish the batches in hand."""
    profile, pulse, stop = settings.load_profile(), Pulse(settings.pulse_file), threading.Event()
    purifiers = settings.served_purifiers(profile)
    inbox = RedisInbox(settings.require_redis(), Keys(profile), purifiers)
    engine = warm_engine(settings, profile, purifiers)
    on_stop_signal(stop.set)
    work(engine, inbox, stop, pulse)


def warm_engine(settings: Settings, profile: Profile, served: Collection[str] = ()) -> Engine:
    """Those of the `served` purifiers that the operator has named are run once. The baselines load at first use."""
    engine = load_engine(profile, settings.home / "engines", settings.engine, settings.precision, settings.threads)
    default, size = profile.manifest.default_purifier, profile.manifest.input.size
    for name in served or [default]:
        if name in (default, *settings.allowed_purifiers, *settings.worker_purifiers):
            engine.classify(name, [Sample(np.full((size, size, 3), 128, np.uint8), 0)])
    return engine


def work(engine: Engine, inbox: Inbox, stop: threading.Event, pulse: Callable[[bool], None] = lambda _: None) -> None:
    """Answer tasks until `stop` is set. A batch is whatever gathered during the last one, so nothing waits for it."""

    def stream() -> None:
        try:
            while not stop.is_set():
                pulse(inbox.is_reachable())
                for replies in run_batch(engine, inbox.take(engine.batch_size)):
                    inbox.answer(replies)
        finally:
            stop.set()  # A worker that has lost a stream must not go on looking healthy.

    with inbox.announced(engine.name), ThreadPoolExecutor(engine.streams, "stream") as pool:
        log.info("Ready: %s, streams: %d", engine.name, engine.streams)
        for running in [pool.submit(stream) for _ in range(engine.streams)]:
            running.result()


def run_batch(engine: Engine, tasks: list[Task]) -> Iterator[list[Reply]]:
    """The replies to each group of like tasks, as it ends. A vote is a batch in itself, so it goes last and alone."""
    groups = defaultdict(list)
    for task in tasks:
        groups[task.id if task.operation == "vote" else "", task.operation, task.purifier].append(task)
    for _, group in sorted(groups.items()):
        now = time.monotonic()
        if expired := [Reply(task.id, too_late()) for task in group if task.deadline < now]:
            yield expired
        if live := [task for task in group if task.deadline >= now]:
            yield _run_alike(engine, live)


def _run_alike(engine: Engine, tasks: list[Task]) -> list[Reply]:
    first, started = tasks[0], time.perf_counter()
    operation = getattr(engine, first.operation)
    try:
        outputs = operation(first.purifier, [task.sample for task in tasks])
    except DeviceError:  # Only a new process can use the device again. Another worker takes these tasks over.
        raise
    except Exception as error:
        if len(tasks) > 1:  # Find the image at fault, and spare its batch-mates.
            return [reply for task in tasks for reply in _run_alike(engine, [task])]
        if isinstance(error, CallerError):
            return [Reply(first.id, error)]
        log.exception("The defence failed", extra=fields(request_id=first.request_id))
        failure = ServiceError("inference_failed", "The defence failed on this image. The worker's log says why.")
        return [Reply(first.id, error if isinstance(error, ServiceError) else failure)]
    elapsed_ms = (time.perf_counter() - started) * 1000
    if requests.isEnabledFor(logging.INFO):
        ids = [task.request_id for task in tasks]
        about = fields(request_ids=ids, operation=first.operation, purifier=first.purifier, ms=round(elapsed_ms, 2))
        requests.info("batch", extra=about)
    return [Reply(task.id, output, elapsed_ms, len(tasks)) for task, output in zip(tasks, outputs, strict=True)]
