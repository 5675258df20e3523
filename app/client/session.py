"""What the two clients share below their calls: retries, errors, and the way that one method serves both."""

import logging
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import partial, update_wrapper
from typing import IO, Any, Concatenate, overload

import httpx
from pydantic import BaseModel, ValidationError

from pixrinse.app.schemas import Problem
from pixrinse.models.errors import CallerError, PixrinseError, ServiceError

log = logging.getLogger(__name__)

BUSY = (429, 503)


class Session(ABC):
    _connect: Callable[..., Any]

    def __init__(
        self, url: str = "http://localhost:8000", token: str | None = None, timeout: float = 120, patience: float = 120
    ) -> None:
        """`token` is an API key or the admin token. A busy service is tried again for up to `patience` seconds."""
        self.url = url if "://" in url else f"http://{url}"
        self.patience = patience
        self._told: set[str] = set()
        token = (token or "").strip()
        if not token.isprintable():  # httpx's own message would show the token.
            raise CallerError("unauthorized", "The token has a line break or another control character in it.")
        headers = {"Authorization": f"Bearer {token}".encode()} if token else {}
        try:
            self._http = self._connect(base_url=self.url, headers=headers, timeout=timeout)
        except httpx.InvalidURL as error:
            raise CallerError("bad_url", f"{url!r} is not an address: {error}") from error

    @abstractmethod
    def _run(self, work: Callable[..., Coroutine[Any, Any, Any]], /, *arguments: Any, **options: Any) -> Any: ...

    @abstractmethod
    async def _send(self, request: httpx.Request, sink: IO[bytes] | None) -> httpx.Response:
        """The body of a success goes to `sink`, if there is one."""

    @abstractmethod
    async def _sleep(self, seconds: float) -> None: ...

    @abstractmethod
    async def _blocking[Result](self, function: Callable[..., Result], *arguments: Any) -> Result: ...

    async def _request(self, method: str, path: str, sink: IO[bytes] | None = None, **parts: Any) -> httpx.Response:
        parts["params"] = {name: value for name, value in parts.get("params", {}).items() if value is not None}
        deadline = time.monotonic() + self.patience
        while True:
            try:
                response = await self._send(self._http.build_request(method, path, **parts), sink)
            except httpx.TransportError as error:
                reason = str(error) or type(error).__name__
                raise ServiceError("unreachable", f"Cannot reach {self.url}: {reason}") from error
            if response.is_success:
                return response
            refusal, delay = self._refusal(response), retry_delay(response)
            if time.monotonic() + delay > deadline:
                raise refusal
            if refusal.code not in self._told:
                self._told.add(refusal.code)
                log.info("Waiting for the service: %s", refusal)
            await self._sleep(delay)

    async def _ask[Answer: BaseModel](self, kind: type[Answer], method: str, path: str, **parts: Any) -> Answer:
        try:
            return kind.model_validate_json((await self._request(method, path, **parts)).content)
        except ValidationError as error:
            raise ServiceError("bad_answer", f"{self.url} does not answer as pixrinse does.") from error

    def _refusal(self, response: httpx.Response) -> PixrinseError:
        status = response.status_code
        kind = ServiceError if status >= 500 or status in BUSY else CallerError
        try:
            problem = Problem.model_validate_json(response.content)
        except ValidationError:  # From a proxy, or from another program.
            code = "upload_too_large" if status == 413 else "bad_answer"
            return kind(code, f"{self.url} answered {status} {response.reason_phrase}.")
        error = kind(problem.code, problem.detail)
        error.add_note(f"Request {problem.request_id}")
        return error


def retry_delay(response: httpx.Response) -> float:
    """Seconds until the request may be sent again. Infinite, unless a busy service has said when."""
    when = response.headers.get("retry-after", "")
    if response.status_code in BUSY:
        with suppress(ValueError):
            seconds = int(when) if when.isdecimal() else parsedate_to_datetime(when).timestamp() - time.time()
            return max(0.1, seconds)
    return math.inf


class Blocking:
    """Marks a client whose calls return their results."""


class Awaiting:
    """Marks a client whose calls are awaited."""


class call[**Arguments, Result]:
    """Marks a method that is written once, as a coroutine: `Client` blocks on it, and `AsyncClient` awaits it."""

    def __init__(self, work: Callable[Concatenate[Any, Arguments], Coroutine[Any, Any, Result]]) -> None:
        self._work = work

    @overload
    def __get__(self, client: Blocking, owner: type) -> Callable[Arguments, Result]: ...

    @overload
    def __get__(self, client: Awaiting, owner: type) -> Callable[Arguments, Coroutine[Any, Any, Result]]: ...

    def __get__(self, client: Any, owner: type) -> Any:
        if client is None:
            return self._work
        bound = self._work.__get__(client)
        return update_wrapper(partial(client._run, bound), bound)
