"""Puts the gateway together."""

import asyncio
import logging
import signal
import socket
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from types import FrameType, SimpleNamespace
from typing import Any

import uvicorn
from fastapi import FastAPI
from fastapi.middleware.cors import CORSMiddleware
from fastapi.routing import APIRoute

from pixrinse.app.gateway.access import Access, check_bind
from pixrinse.app.gateway.bodies.tensors import JSON_LENGTH
from pixrinse.app.gateway.connections import KEEP_ALIVE_S, connection_limit, guarded_protocol
from pixrinse.app.gateway.middleware.gate import RequestGate
from pixrinse.app.gateway.middleware.proxy import Forwarded, Prefixed
from pixrinse.app.gateway.problems import DOCUMENTED, install_handlers
from pixrinse.app.gateway.routes import routers
from pixrinse.app.gateway.service import Service
from pixrinse.models.decoding.pool import decoders
from pixrinse.models.errors import SetupError
from pixrinse.models.profile import Profile
from pixrinse.workers.queue.base import Dispatcher
from pixrinse.workers.queue.redis.dispatcher import RedisDispatcher
from pixrinse.workers.queue.redis.wire import Keys
from pixrinse.workers.runtime.lifecycle import on_stop_signal
from pixrinse.workers.runtime.secrets import admin_token, noise_secret
from pixrinse.workers.runtime.settings import Settings

log = logging.getLogger(__name__)

EXPOSED = ["X-Request-ID", "X-Model-Name", "X-Model-Version", "Retry-After", "Content-Disposition", JSON_LENGTH]
DRAIN_S = 5  # For a load balancer to see that readiness has failed.
LISTENERS = 32  # uvloop accepts one connection a turn on each. With one, newcomers to a busy gateway wait seconds.


def create_app(settings: Settings, profile: Profile, dispatcher: Dispatcher) -> FastAPI:
    app = FastAPI(
        title="pixrinse",
        summary="Purifies each image before classifying it.",
        version=version("pixrinse"),
        lifespan=lambda _: dispatcher.connected(),
        responses=DOCUMENTED,
        docs_url=None,
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    access = Access(admin_token(settings), settings.api_keys, settings.api_keys_file)
    service = app.state.service = Service(settings, profile, dispatcher)
    routes: dict[str, set[str]] = {"/openapi.json": {"GET"}}  # The methods of each.
    for router in routers(service):
        app.include_router(router)
        for route in router.routes:
            assert isinstance(route, APIRoute)
            routes.setdefault(route.path, set()).update(route.methods or ())
    service.metrics.expect([path for path, methods in routes.items() if "POST" in methods], access.names)
    # The last one added runs first. CORS is outermost, so that a browser may read refusals too.
    app.add_middleware(Prefixed)
    app.add_middleware(RequestGate, access, service, routes)
    app.add_middleware(Forwarded, settings)
    if settings.cors_origins:
        app.add_middleware(
            CORSMiddleware, settings.cors_origins, allow_methods=["*"], allow_headers=["*"], expose_headers=EXPOSED
        )
    install_handlers(app)
    # The gate checks tokens. This only tells OpenAPI that there is one to send.
    app.openapi()["security"] = [{"bearer": []}, {}]
    app.openapi()["components"]["securitySchemes"] = {"bearer": {"type": "http", "scheme": "bearer"}}
    return app


def redis_dispatcher(settings: Settings, profile: Profile) -> RedisDispatcher:
    url, secret = settings.require_redis(), noise_secret(settings)
    return RedisDispatcher(url, Keys(profile), settings.queue_size, secret, share_secret=not settings.secret)


def run_gateway(settings: Settings, host: str, port: int) -> None:
    profile = settings.load_profile()
    gateway = Gateway(settings, profile, redis_dispatcher(settings, profile), host, port)
    on_stop_signal(gateway.stop)  # uvicorn drains, then raises the signal again.
    gateway.run()


class DrainingServer(uvicorn.Server):
    """After SIGTERM it fails readiness, but serves on for a while. Ctrl-C waits only for the requests in hand."""

    def __init__(self, config: uvicorn.Config, listener: socket.socket, service: Service, drain_s: int) -> None:
        super().__init__(config)
        self._listener = listener
        self._arrivals: list[asyncio.Task[Any]] = []
        self._service = service
        self._drain_s = drain_s

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self._service.draining = True
        if sig == signal.SIGTERM:
            self.config.timeout_lame_duck = self._drain_s
        super().handle_exit(sig, frame)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        last_to_close: Any = SimpleNamespace(close=self._close_listener)
        await super().shutdown([*(sockets or []), last_to_close])

    def _close_listener(self) -> None:
        """Takes the connections that the kernel has just accepted. Closing would reset them, and fail their calls."""
        arrived = []
        with self._listener, suppress(OSError):
            self._listener.setblocking(False)
            while True:
                arrived.append(self._listener.accept()[0])
        protocol: Any = self.config.http_protocol_class
        factory = partial(protocol, config=self.config, server_state=self.server_state, app_state=self.lifespan.state)
        loop = asyncio.get_running_loop()
        self._arrivals = [loop.create_task(loop.connect_accepted_socket(factory, each)) for each in arrived]


class Gateway:
    """Takes its port when it is made, so that a clash shows before any model loads."""

    def __init__(self, settings: Settings, profile: Profile, dispatcher: Dispatcher, host: str, port: int) -> None:
        check_bind(host, settings)
        ipv6 = ":" in host
        try:
            self._socket = socket.create_server((host, port), family=socket.AF_INET6 if ipv6 else socket.AF_INET)
        except OSError as error:
            raise SetupError("bad_bind", f"Cannot listen on {host}, port {port}: {error.strerror}") from error
        app = create_app(settings, profile, dispatcher)
        config = uvicorn.Config(
            app,
            http=guarded_protocol(connection_limit()),
            timeout_keep_alive=KEEP_ALIVE_S,
            timeout_graceful_shutdown=round(settings.timeout_s) + 1,
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,  # `Forwarded` reads them.
            ws="none",
        )
        drain_s = (DRAIN_S if settings.redis_url else 0) if settings.drain_s is None else settings.drain_s
        self._server = DrainingServer(config, self._socket, app.state.service, drain_s)
        self.url = f"http://{f'[{host}]' if ipv6 else host}:{self._socket.getsockname()[1]}"
        log.info("Listening on %s", self.url)

    def run(self) -> None:
        decoders.warm()
        self._server.run([self._socket.dup() for _ in range(LISTENERS)])

    def stop(self) -> None:
        self._server.should_exit = True
