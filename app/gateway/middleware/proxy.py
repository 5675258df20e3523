"""Reads what a trusted proxy says of a request: its id, its sender, and the path under which the service is served."""

import os
import re
from typing import Any, cast
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.middleware.proxy_headers import ProxyHeadersMiddleware

from pixrinse.workers.runtime.settings import Settings

REQUEST_ID = re.compile(rb"[\w-]{8,64}")
PREFIX = re.compile(rb"(/[\w.~%@:+-]+){1,16}")


def address_of(scope: Scope) -> str:
    return str(scope["client"][0])[:64] if scope.get("client") else "unknown"


class Forwarded:
    """Sets `request_id` and `prefix` in the request's state."""

    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        proxies = [str(network) for network in settings.trusted_proxies]
        self._from_proxy: Any = ProxyHeadersMiddleware(cast(Any, app), proxies)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        state = scope.setdefault("state", {})
        state["request_id"], state["prefix"] = os.urandom(16).hex(), ""
        if address_of(scope) not in self._from_proxy.trusted_hosts:
            return await self._app(scope, receive, send)
        headers = dict(scope["headers"])
        request_id = headers.get(b"x-request-id", b"")
        if REQUEST_ID.fullmatch(request_id):
            state["request_id"] = request_id.decode()
        prefix = headers.get(b"x-forwarded-prefix", b"").rstrip(b"/")
        if PREFIX.fullmatch(prefix):
            state["prefix"] = prefix.decode()
        await self._from_proxy(scope, receive, send)


class Prefixed:
    """Puts the prefix in redirects and in the API's description.

    Routes never see it. With a `root_path`, the router could read a path otherwise than the gate had.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        prefix = scope["state"]["prefix"]
        if prefix and scope["path"] == "/openapi.json":
            scope = {**scope, "root_path": prefix, "path": prefix + scope["path"]}

        async def send_redirected(message: Message) -> None:
            if message["type"] == "http.response.start" and message["status"] in (307, 308):
                headers = MutableHeaders(scope=message)
                target = urlsplit(headers["location"])._replace(scheme="", netloc="").geturl()
                # With no prefix known, a relative address is still right behind any proxy.
                root = prefix or "." + "/.." * (scope["raw_path"].count(b"/") - 1)
                headers["location"] = root + target
            await send(message)

        await self._app(scope, receive, send_redirected)
