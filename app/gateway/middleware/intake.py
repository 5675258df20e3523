"""Bounds on uploads: their number, size and time. Work on one ends when its caller leaves."""

import asyncio
from collections.abc import Callable

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pixrinse.models.errors import CallerError
from pixrinse.workers.queue.messages import queue_full
from pixrinse.workers.runtime.settings import Settings

MB = 2**20
UPLOADS_IN_MEMORY = 4  # All bodies together may take this many times the limit for one.
WATCH_AFTER_S = 0.1  # Most requests are answered sooner, and so never pay for a watcher.


def carries_images(scope: Scope) -> bool:
    return not scope["path"].startswith("/admin")


class Intake:
    def __init__(self, app: ASGIApp, settings: Settings, room: Callable[[], int]) -> None:
        self._app = app
        self._settings = settings
        self._room = room
        self._open = 0
        self._bytes_held = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send, declared: int) -> None:
        # A dataset is larger than an image, has more time in proportion, and goes to disk. The admin is never shed.
        settings, is_image, loop = self._settings, carries_images(scope), asyncio.get_running_loop()
        limit_mb = settings.max_dataset_mb if scope["path"] == "/admin/datasets" else settings.max_upload_mb
        _check_size(declared, limit_mb)
        if is_image and self._open >= self._room():
            raise queue_full()
        deadline = loop.time() + settings.upload_timeout_s * max(1, limit_mb / settings.max_upload_mb)
        received, arrived = 0, False
        wanted = asyncio.timeout(None)
        watching: list[asyncio.TimerHandle | asyncio.Task[None]] = []

        async def watch() -> None:
            await receive()  # After the body, the only message is that the connection has closed.
            wanted.reschedule(0)

        async def receive_within_limits() -> Message:
            nonlocal received, arrived
            try:
                async with asyncio.timeout_at(None if arrived else deadline):
                    message = await receive()
            except TimeoutError:
                raise CallerError("upload_timeout", "The upload took too long to arrive.") from None
            received += (size := len(message.get("body", b"")))
            self._bytes_held += is_image * size
            _check_size(received, limit_mb)
            if is_image and self._bytes_held > UPLOADS_IN_MEMORY * limit_mb * MB:
                raise queue_full()
            if is_image and not arrived and (arrived := not message.get("more_body")):
                watching.append(loop.call_later(WATCH_AFTER_S, lambda: watching.append(loop.create_task(watch()))))
            return message

        self._open += is_image
        try:
            async with wanted:
                await self._app(scope, receive_within_limits, send)
        except TimeoutError:
            if not wanted.expired():
                raise
        finally:
            for watcher in watching:
                watcher.cancel()
            self._open -= is_image
            self._bytes_held -= is_image * received


def _check_size(size: int, limit_mb: int) -> None:
    if size > limit_mb * MB:
        raise CallerError("upload_too_large", f"The upload is over the limit of {limit_mb} MB.")
