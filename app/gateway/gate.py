"""Authentication and limits, as ASGI middleware: FastAPI would read the whole upload before a dependency ran."""

import asyncio
import uuid

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pixrinse.app.gateway.access import Access
from pixrinse.app.gateway.problems import Problem
from pixrinse.models.errors import CallerError, PixrinseError
from pixrinse.workers.messages import queue_full
from pixrinse.workers.settings import Settings

MB = 2**20
UPLOADS_IN_MEMORY = 4  # All bodies together may take this many times the limit for one.


class Gate:
    def __init__(self, app: ASGIApp, access: Access, settings: Settings) -> None:
        self.app = app
        self.access = access
        self.settings = settings
        self.open_uploads = 0
        self.bytes_held = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        request_id = uuid.uuid4().hex
        state = scope.setdefault("state", {})
        state["request_id"] = request_id

        async def send_with_id(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], (b"x-request-id", request_id.encode())]
            await send(message)

        headers = dict(scope["headers"])
        try:
            state["role"] = self.access.admit(scope["path"], headers.get(b"authorization", b""))
            if scope["method"] == "POST":
                await self._upload(scope, receive, send_with_id, int(headers.get(b"content-length", 0)))
            else:  # Probes are never shed.
                await self.app(scope, receive, send_with_id)
        except PixrinseError as error:
            await Problem.of(error, request_id).response()(scope, receive, send_with_id)

    async def _upload(self, scope: Scope, receive: Receive, send: Send, declared: int) -> None:
        # A dataset is larger than an image, has more time in proportion, and goes to disk. The admin is never shed.
        is_image = not scope["path"].startswith("/admin")
        limit_mb = self.settings.max_dataset_mb if scope["path"] == "/admin/datasets" else self.settings.max_upload_mb
        seconds = self.settings.upload_timeout_s * max(1, limit_mb / self.settings.max_upload_mb)
        _check_size(declared, limit_mb)
        if is_image and self.open_uploads >= self.settings.queue_size:
            raise queue_full()
        deadline = asyncio.get_running_loop().time() + seconds
        received = 0

        async def receive_within_limits() -> Message:
            nonlocal received
            try:
                async with asyncio.timeout_at(deadline):
                    message = await receive()
            except TimeoutError:
                raise CallerError("upload_timeout", "The upload took too long to arrive.") from None
            received += (size := len(message.get("body", b"")))
            self.bytes_held += is_image * size
            _check_size(received, limit_mb)
            if is_image and self.bytes_held > UPLOADS_IN_MEMORY * limit_mb * MB:
                raise queue_full()
            return message

        self.open_uploads += is_image
        try:
            await self.app(scope, receive_within_limits, send)
        finally:
            self.open_uploads -= is_image
            self.bytes_held -= is_image * received


def _check_size(size: int, limit_mb: int) -> None:
    if size > limit_mb * MB:
        raise CallerError("upload_too_large", f"The upload is over the limit of {limit_mb} MB.")
