"""A gateway and a worker in this process, on either transport, with an engine that the test controls."""

import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import httpx
import numpy as np
import pytest

from pixrinse.app.gateway.server import Gateway, redis_dispatcher
from pixrinse.models.engines.base import DeviceError, Engine, Traits
from pixrinse.models.errors import CallerError
from pixrinse.workers.inference import work
from pixrinse.workers.queue.memory import MemoryQueue
from pixrinse.workers.queue.redis.inbox import RedisInbox
from pixrinse.workers.queue.redis.wire import Keys
from pixrinse.workers.runtime.settings import Settings

from pictures import save
from services import Deployment, eventually

CRASH, NAN, UNFIT, DEVICE = 250, 251, 252, 253


def grey(level):
    return save(np.full((224, 224, 3), level, np.uint8))


class Puppet(Engine):
    """Labels a grey image with its level, once `go` is set."""

    name, streams, batch_size = "puppet", 1, 8

    def __init__(self):
        self.go = threading.Event()
        self.batches = []

    def traits(self, purifier):
        return Traits((1,), mirror=False)

    def _purify(self, purifier, pixels, noise, strength):
        self.batches.append(levels := pixels[:, 0, 0, 0].tolist())
        self.go.wait(30)
        if CRASH in levels:
            raise RuntimeError("private detail")
        if UNFIT in levels:
            raise CallerError("bad_strength", "Not for this purifier.")
        if DEVICE in levels:
            raise DeviceError("device_lost", "The device is lost.")
        return np.where(pixels == NAN, np.nan, pixels / 255).transpose(0, 3, 1, 2)

    def _classify(self, purifier, images):
        return np.eye(1000, dtype=np.float32)[(np.nan_to_num(images[:, 0, 0, 0]) * 255).round().astype(int)]


def in_process(stack, settings, profile, engine):
    """Serves until `stack` closes. With no engine, there is no worker."""
    purifiers = settings.served_purifiers(profile)
    if settings.redis_url:
        dispatcher = redis_dispatcher(settings, profile)
        inbox = RedisInbox(settings.redis_url, Keys(profile), purifiers)
    else:
        dispatcher = inbox = MemoryQueue(settings.queue_size, "secret", purifiers)
    gateway, stop = Gateway(settings, profile, dispatcher, "127.0.0.1", 0), threading.Event()
    pool = stack.enter_context(ThreadPoolExecutor(16))
    pool.submit(gateway.run)
    stack.callback(gateway.stop)
    stack.callback(stop.set)
    client = stack.enter_context(httpx.Client(base_url=gateway.url, timeout=30))
    if engine:
        pool.submit(work, engine, inbox, stop)
        eventually(lambda: client.get("/readyz").is_success)
    return SimpleNamespace(client=client, engine=engine, pool=pool, stop=stop, dispatcher=dispatcher)


@pytest.fixture(params=["memory", "redis"])
def start(request, tmp_path, profile):
    def start(worker=True, **options):
        options.setdefault("guard", False)  # To the guard, neighbouring greys are near-duplicates.
        settings = Settings(home=tmp_path, redis_url=stack.settings.get("redis_url"), **options)
        engine = Puppet()
        service = in_process(stack, settings, profile, engine if worker else None)
        stack.callback(engine.go.set)

        def queued():
            if settings.redis_url:
                return stack.redis.xlen(Keys(profile).tasks["pix2pix"])
            return len(service.dispatcher._waiting)

        def send(level):
            """In the background, returning once the image is in the queue."""
            before = queued()
            answer = service.pool.submit(service.client.post, "/classify", content=grey(level))
            eventually(lambda: queued() > before and engine.batches)
            return answer

        return SimpleNamespace(**vars(service), send=send, queued=queued, shared=settings.redis_url)

    with Deployment(tmp_path) as stack:
        if request.param == "redis":
            stack.start_redis()
        yield start
