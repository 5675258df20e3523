"""What every request passes, as ASGI middleware: FastAPI would read the whole upload before a dependency ran."""

import logging
import os
import re
import time
from collections.abc import Collection
from typing import Any, cast

from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.middleware.proxy_headers import ProxyHeadersMiddleware

from pixrinse.app.gateway.access import PROBES, Access
from pixrinse.app.gateway.middleware.intake import Intake, carries_images
from pixrinse.app.gateway.problems import problem_response
from pixrinse.app.gateway.service import Service
from pixrinse.models.errors import PixrinseError
from pixrinse.workers.runtime.logs import fields, requests

log = logging.getLogger(__name__)

REQUEST_ID = re.compile(rb"[\w-]{8,64}")
CALLER_LEFT = 499  # As nginx logs it.
UNLOGGED = PROBES | {"/metrics"}


class Gate:
    def __init__(self, app: ASGIApp, access: Access, service: Service, paths: Collection[str]) -> None:
        self._app = app
        self._access = access
        self._service = service
        self._paths = paths
        self._intake = Intake(app, service.settings, service.dispatcher.room)
        proxies = [str(network) for network in service.settings.trusted_proxies]
        self._forwarded: Any = ProxyHeadersMiddleware(cast(Any, self._serve), proxies)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        state = scope.setdefault("state", {})
        state["request_id"] = os.urandom(16).hex()
        if _address(scope) not in self._forwarded.trusted_hosts:
            return await self._serve(scope, receive, send)
        if REQUEST_ID.fullmatch(theirs := dict(scope["headers"]).get(b"x-request-id", b"")):
            state["request_id"] = theirs.decode()
        await self._forwarded(scope, receive, send)

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        state, headers, started, status = scope["state"], dict(scope["headers"]), time.perf_counter(), 0

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message.get("headers", ()), (b"x-request-id", state["request_id"].encode())]
            await send(message)

        caller = self._access.identify(headers.get(b"authorization", b""), _address(scope))
        state["caller"], state["role"] = caller, caller.role
        try:
            self._access.admit(scope["path"], caller.role)
            if scope["method"] == "POST":
                if carries_images(scope):
                    self._service.rate.admit(caller)
                await self._intake(scope, receive, send_with_id, int(headers.get(b"content-length", 0)))
            else:  # Probes are never shed.
                await self._app(scope, receive, send_with_id)
        except Exception as error:
            if not isinstance(error, PixrinseError):
                log.exception("The gateway failed", extra=fields(request_id=state["request_id"]))
            if not status:
                await problem_response(error, scope)(scope, receive, send_with_id)
        self._record(scope, caller.name, status or CALLER_LEFT, time.perf_counter() - started)

    def _record(self, scope: Scope, caller: str, status: int, seconds: float) -> None:
        """Only the route's own pattern is kept. A path or a query is the caller's text, and may hold anything."""
        path, code = scope["path"], scope["state"].get("code")
        route = path if path in self._paths else getattr(scope.get("route"), "path", "other")
        self._service.metrics.answered(route, status, code, seconds)
        # Shedding must stay cheap, and must not flood the log.
        if requests.isEnabledFor(logging.INFO) and path not in UNLOGGED and code != "overloaded":
            about = fields(
                request_id=scope["state"]["request_id"],
                method=scope["method"],
                route=route,
                status=status,
                code=code,
                ms=round(seconds * 1000, 2),
                caller=caller,
                client=_address(scope),
                **self._service.model,
            )
            requests.info("request", extra=about)


def _address(scope: Scope) -> str:
    return str(scope["client"][0])[:64] if scope.get("client") else "unknown"
