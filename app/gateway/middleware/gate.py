"""Checks each request's token, answers for any failure, and records the outcome.

It is middleware because FastAPI would read the whole upload before a dependency ran.
"""

import logging
import time
from collections.abc import Collection

from starlette.routing import compile_path
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pixrinse.app.gateway.access import PROBES, Access
from pixrinse.app.gateway.metrics import CALLER_LEFT
from pixrinse.app.gateway.middleware.intake import Intake, carries_images
from pixrinse.app.gateway.middleware.proxy import address_of
from pixrinse.app.gateway.problems import problem_response
from pixrinse.app.gateway.service import Service
from pixrinse.models.errors import PixrinseError
from pixrinse.workers.runtime.logs import fields, requests

log = logging.getLogger(__name__)

UNLOGGED = PROBES | {"/metrics"}


class RequestGate:
    def __init__(self, app: ASGIApp, access: Access, service: Service, routes: Collection[str]) -> None:
        """`routes` are the patterns of the paths, such as /admin/datasets/{dataset_id}."""
        self._app = app
        self._access = access
        self._service = service
        self._patterns = {route: compile_path(route)[0] for route in routes}
        self._intake = Intake(app, service.settings, service.dispatcher.room)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        state, started, status = scope["state"], time.perf_counter(), 0

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message.get("headers", ()), (b"x-request-id", state["request_id"].encode())]
            await send(message)

        authorization = dict(scope["headers"]).get(b"authorization", b"")
        caller = self._access.identify(authorization, address_of(scope))
        state["caller"], state["role"] = caller, caller.role
        try:
            self._access.admit(scope["path"], caller.role)
            if scope["method"] == "POST":
                if carries_images(scope):
                    self._service.rate.admit(caller)
                await self._intake(scope, receive, send_with_id)
            else:  # Probes are never shed.
                await self._app(scope, receive, send_with_id)
        except Exception as error:
            if not isinstance(error, PixrinseError):
                log.exception("The gateway failed", extra=fields(request_id=state["request_id"]))
            if not status:
                await problem_response(error, scope)(scope, receive, send_with_id)
        self._record(scope, caller.name, status or CALLER_LEFT, time.perf_counter() - started)

    def _route_of(self, path: str) -> str:
        """Only the route's pattern is recorded. A path or a query is the caller's text, and may hold anything."""
        if path in self._patterns:
            return path
        return next((route for route, pattern in self._patterns.items() if pattern.match(path)), "other")

    def _record(self, scope: Scope, caller: str, status: int, seconds: float) -> None:
        route, code = self._route_of(scope["path"]), scope["state"].get("code")
        self._service.metrics.answered(route, caller, status, code, seconds)
        # Shedding must stay cheap, and must not flood the log.
        if requests.isEnabledFor(logging.INFO) and route not in UNLOGGED and code != "overloaded":
            about = fields(
                request_id=scope["state"]["request_id"],
                method=scope["method"],
                route=route,
                status=status,
                code=code,
                ms=round(seconds * 1000, 2),
                caller=caller,
                client=address_of(scope),
                **self._service.model,
            )
            requests.info("request", extra=about)
