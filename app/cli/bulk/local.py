"""Runs the gateway's code and a worker in this process, with no HTTP, so that commands answer as the service does."""

import asyncio
import logging
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from pixrinse.app.gateway.access import Role
from pixrinse.app.gateway.service import Service
from pixrinse.app.schemas import Options
from pixrinse.models.errors import ServiceError
from pixrinse.workers import inference
from pixrinse.workers.queue.memory import MemoryQueue
from pixrinse.workers.runtime.secrets import noise_secret
from pixrinse.workers.runtime.settings import Settings

UNHURRIED = {"timeout_s": 86_400, "queue_size": 100_000}  # Limits that protect other callers. Here there are none.


@asynccontextmanager
async def local_service(settings: Settings, options: Options) -> AsyncIterator[tuple[Service, int]]:
    """Gives the service, and how many images it takes to keep the engine busy."""
    profile = settings.load_profile()
    enabled = [options.purifier or profile.manifest.default_purifier]
    settings = settings.model_copy(update=UNHURRIED | {"allowed_purifiers": enabled})
    queue, stop = MemoryQueue(settings.queue_size, noise_secret(settings)), threading.Event()
    service = Service(settings, profile, queue)
    with suppress(ServiceError):  # It is not ready yet, but a mistyped option should not wait for the models.
        service.check(options, Role.ADMIN)
    engine = inference.warm_engine(settings, profile, enabled)
    inference.log.setLevel(logging.WARNING)
    async with queue.connected():
        worker = asyncio.create_task(asyncio.to_thread(inference.work, engine, queue, stop))
        caller = asyncio.current_task()
        worker.add_done_callback(lambda _: worker.exception() and caller and caller.cancel())
        try:
            while not queue.workers():
                await asyncio.sleep(0.002)
            service.check(options, Role.ADMIN)
            yield service, 3 * engine.streams * engine.batch_size
        finally:
            stop.set()
            await worker
