"""A gateway and a worker in one process."""

import threading
from contextlib import nullcontext

from pixrinse.app.gateway.server import Gateway, redis_dispatcher
from pixrinse.workers.inference import warm_engine, work
from pixrinse.workers.jobs.bell import open_evaluations
from pixrinse.workers.jobs.child import supervising
from pixrinse.workers.queue.base import Dispatcher, Inbox
from pixrinse.workers.queue.memory import MemoryQueue
from pixrinse.workers.queue.redis.inbox import RedisInbox
from pixrinse.workers.queue.redis.wire import Keys
from pixrinse.workers.runtime.lifecycle import on_stop_signal
from pixrinse.workers.runtime.secrets import noise_secret
from pixrinse.workers.runtime.settings import Settings


def run_embedded(settings: Settings, host: str, port: int) -> None:
    """The gateway answers probes while the worker loads. When either ends, so does the other."""
    profile = settings.load_profile()
    purifiers = settings.served_purifiers(profile)
    dispatcher: Dispatcher
    inbox: Inbox
    if settings.redis_url:
        dispatcher = redis_dispatcher(settings, profile)
        inbox = RedisInbox(settings.redis_url, Keys(profile), purifiers)
    else:
        dispatcher = inbox = MemoryQueue(settings.queue_size, noise_secret(settings), purifiers)
    gateway = Gateway(settings, profile, dispatcher, host, port)
    stop, warm = threading.Event(), threading.Event()
    failures: list[Exception] = []

    def run_worker() -> None:
        try:
            engine = warm_engine(settings, profile, purifiers)
            warm.set()
            work(engine, inbox, stop)
        except Exception as error:
            failures.append(error)
        gateway.stop()

    # uvicorn drains, then raises the signal again. By default that would end the process before the worker stops.
    on_stop_signal(gateway.stop)
    worker = threading.Thread(target=run_worker, daemon=True)
    worker.start()
    try:
        # On Redis, evaluations are for `pixrinse worker --jobs`.
        with nullcontext() if settings.redis_url else supervising(open_evaluations(settings, profile)):
            gateway.run()
    finally:
        stop.set()
        if warm.is_set():
            worker.join()
    if failures:
        raise failures[0]
