"""The two clients. They differ only in how they wait."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from contextlib import aclosing, closing
from typing import IO, Any, Self

import httpx

from pixrinse.app.client.admin import AdminCalls
from pixrinse.app.client.inference import InferenceCalls
from pixrinse.app.client.session import Awaiting, Blocking


class Client(InferenceCalls, AdminCalls, Blocking):
    """Threads may share one."""

    _connect = httpx.Client

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self, work: Callable[..., Coroutine[Any, Any, Any]], /, *arguments: Any, **options: Any) -> Any:
        """Nothing below suspends, so one step ends the coroutine. With no event loop, it works in notebooks too."""
        try:
            work(*arguments, **options).send(None)
        except StopIteration as end:
            return end.value

    async def _send(self, request: httpx.Request, sink: IO[bytes] | None) -> httpx.Response:
        response: httpx.Response = self._http.send(request, stream=True)
        with closing(response):
            if sink and response.is_success:
                sink.writelines(response.iter_bytes())
            else:
                response.read()
        return response

    async def _sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def _blocking[Result](self, function: Callable[..., Result], *arguments: Any) -> Result:
        return function(*arguments)


class AsyncClient(InferenceCalls, AdminCalls, Awaiting):
    _connect = httpx.AsyncClient

    async def aclose(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def _run(self, work: Callable[..., Coroutine[Any, Any, Any]], /, *arguments: Any, **options: Any) -> Any:
        return work(*arguments, **options)

    async def _send(self, request: httpx.Request, sink: IO[bytes] | None) -> httpx.Response:
        response: httpx.Response = await self._http.send(request, stream=True)
        async with aclosing(response):
            if sink and response.is_success:
                async for chunk in response.aiter_bytes():
                    sink.write(chunk)
            else:
                await response.aread()
        return response

    async def _sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def _blocking[Result](self, function: Callable[..., Result], *arguments: Any) -> Result:
        return await asyncio.to_thread(function, *arguments)
