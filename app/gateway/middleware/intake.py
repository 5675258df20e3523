"""Bounds on uploads: their number, size and time. Work on one ends when its caller leaves."""

import asyncio
from collections.abc import Callable
from typing import Any

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pixrinse.app.gateway.middleware.compression import unpacking
from pixrinse.models.errors import CallerError
from pixrinse.workers.queue.fairness import Shares
from pixrinse.workers.runtime.settings import Settings

MB = 2**20
UPLOADS_IN_MEMORY = 4  # One account's bodies together may take this many times the limit for one.
WATCH_AFTER_S = 0.1  # Most requests are answered sooner, and so never pay for a watcher.


def carries_images(scope: Scope) -> bool:
    return not scope["path"].startswith("/admin")


class Body:
    """A request's body as it arrives, unpacked, and within its limits of size and time."""

    def __init__(self, scope: Scope, receive: Receive, settings: Settings) -> None:
        headers = dict(scope["headers"])
        # A dataset is larger than an image, and has more time in proportion.
        self._limit_mb = settings.max_dataset_mb if scope["path"] == "/admin/datasets" else settings.max_upload_mb
        self._check_size(int(headers.get(b"content-length", 0)))
        seconds = settings.upload_timeout_s * max(1, self._limit_mb / settings.max_upload_mb)
        self._deadline = asyncio.get_running_loop().time() + seconds
        self._receive = unpacking(receive, headers.get(b"content-encoding", b""), self._limit_mb * MB)
        self._size = 0
        self.has_arrived = False

    async def receive(self) -> Message:
        try:
            async with asyncio.timeout_at(None if self.has_arrived else self._deadline):
                message = await self._receive()
        except TimeoutError:
            raise CallerError("upload_timeout", "The upload took too long to arrive.") from None
        self._size += len(message.get("body", b""))
        self._check_size(self._size)
        self.has_arrived = not message.get("more_body")
        return message

    def _check_size(self, size: int) -> None:
        if size > self._limit_mb * MB:
            raise CallerError("upload_too_large", f"The upload is over the limit of {self._limit_mb} MB.")


class Intake:
    """Gives each account its share of the open requests, and of the memory for their bodies."""

    def __init__(self, app: ASGIApp, settings: Settings, room: Callable[[], int]) -> None:
        self._app = app
        self._settings = settings
        self._requests = Shares(room)
        self._bytes = Shares(lambda: UPLOADS_IN_MEMORY * settings.max_upload_mb * MB)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        body = Body(scope, receive, self._settings)
        if not carries_images(scope):  # Such a body is small or goes to disk, and the admin is never shed.
            return await self._app(scope, body.receive, send)

        account, loop = scope["state"]["caller"].account, asyncio.get_running_loop()
        bytes_held = 0
        wanted = asyncio.timeout(None)
        watchers: list[Any] = []  # A timer, and then the task that it starts.

        async def watch() -> None:
            await receive()  # After the body, the only message is that the connection has closed.
            wanted.reschedule(0)

        async def receive_within_share() -> Message:
            nonlocal bytes_held
            message = await body.receive()
            size = len(message.get("body", b""))
            self._bytes.take(account, size)
            bytes_held += size
            if body.has_arrived and not watchers:
                watchers.append(loop.call_later(WATCH_AFTER_S, lambda: watchers.append(loop.create_task(watch()))))
            return message

        self._requests.take(account)
        try:
            async with wanted:
                await self._app(scope, receive_within_share, send)
        except TimeoutError:
            if not wanted.expired():
                raise
        finally:
            for watcher in watchers:
                watcher.cancel()
            self._requests.give_back(account)
            self._bytes.give_back(account, bytes_held)
