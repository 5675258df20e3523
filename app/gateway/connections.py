"""Closes connections that hold a socket and ask for nothing. uvicorn alone would keep them for ever."""

import asyncio
import sys
from collections import OrderedDict
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

FIRST_REQUEST_S = 10
KEEP_ALIVE_S = 75  # Longer than a load balancer's usual 60, or it would reuse a closing connection and give a 502.
LAST_REQUEST_S = 0.5
MAX_HEAD_BYTES = 2**16
MAX_CONNECTIONS = 16_384


def connection_limit() -> int:
    """As many as leave a quarter of the process's file descriptors for everything else."""
    if sys.platform == "win32":
        return MAX_CONNECTIONS
    import resource

    descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return MAX_CONNECTIONS if descriptors < 0 else min(MAX_CONNECTIONS, descriptors * 3 // 4)


def guarded_protocol(limit: int) -> type[asyncio.Protocol]:
    """The HTTP protocol for one server. Past `limit` connections, a new one takes the place of the longest idle.

    A connection is idle while the gateway waits for a request's head, or for the caller to read an answer.
    """
    idle: OrderedDict[Any, asyncio.TimerHandle] = OrderedDict()

    class Guarded(HttpToolsProtocol):
        _head_bytes: int | None = None  # Of a head that has begun and not ended.

        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            super().connection_made(transport)
            self._idle_for(FIRST_REQUEST_S)
            if len(self.connections) > limit:
                next(iter(idle))._drop()

        def connection_lost(self, exc: Exception | None) -> None:
            self._not_idle()
            super().connection_lost(exc)

        def data_received(self, data: bytes | memoryview) -> None:
            if self._head_bytes is not None:
                self._head_bytes += len(data)
            super().data_received(data)
            if (self._head_bytes or 0) > MAX_HEAD_BYTES:
                self._drop()

        def on_message_begin(self) -> None:
            self._head_bytes = 0
            super().on_message_begin()

        def on_headers_complete(self) -> None:
            self._head_bytes = None
            super().on_headers_complete()
            if not self.flow.write_paused:
                self._not_idle()

        def on_response_complete(self) -> None:
            if not self.pipeline and self in self.connections:
                self._idle_for(KEEP_ALIVE_S)
            super().on_response_complete()

        def pause_writing(self) -> None:
            super().pause_writing()
            self._idle_for(KEEP_ALIVE_S)

        def resume_writing(self) -> None:
            super().resume_writing()
            if self.cycle and not self.cycle.response_complete:
                self._not_idle()

        def retire(self, within: float) -> None:
            """Keeps connections open during a drain. A balancer would replace each that closed with a new one, and a
            connection that arrives just as the gateway stops listening can be reset.
            """

        def shutdown(self) -> None:
            """After a drain, a request may already be on its way. It gets a moment to arrive, and is answered."""
            if self.server_state.lame_duck:
                super().retire(LAST_REQUEST_S)  # Its next answer closes it. A new one is now refused, which is safe.
                self.loop.call_later(LAST_REQUEST_S, super().shutdown)
            else:
                super().shutdown()

        def _idle_for(self, seconds: float) -> None:
            self._not_idle()
            idle[self] = self.loop.call_later(seconds, self._expire, self.transport.get_write_buffer_size())

        def _expire(self, unsent_before: int) -> None:
            if 0 < self.transport.get_write_buffer_size() < unsent_before:  # A slow caller is still reading.
                self._idle_for(KEEP_ALIVE_S)
            else:
                self._drop()

        def _not_idle(self) -> None:
            if timer := idle.pop(self, None):
                timer.cancel()

        def _drop(self) -> None:
            self._not_idle()
            self.transport.abort()

    return Guarded
