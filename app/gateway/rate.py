"""A limit on each caller's images a minute. The count is kept by the queue, so all gateways share it."""

import math
import time
from contextvars import ContextVar

from pixrinse.app.gateway.access import Identity, Role
from pixrinse.models.errors import ServiceError
from pixrinse.workers.queue.base import Dispatcher

WINDOW_S = 60

_account: ContextVar[str | None] = ContextVar("account", default=None)


class RateLimited(ServiceError):
    def __init__(self, limit: int | None, seconds: float) -> None:
        wait = max(1, math.ceil(seconds))
        super().__init__("rate_limited", f"The limit is {limit} images a minute. Try again in {wait} s.")
        self.headers = {"Retry-After": str(wait)}


class RateLimit:
    def __init__(self, per_minute: int | None, dispatcher: Dispatcher) -> None:
        self._limit = per_minute
        self._dispatcher = dispatcher
        self._spent_until: dict[str, float] = {}

    def admit(self, identity: Identity, address: str) -> None:
        """Names who pays for this request's images. One who is known to be over the limit costs no upload or trip."""
        if self._limit:
            _account.set(account := None if identity.role is Role.ADMIN else identity.digest[:32] or address)
            if account:
                self._check(account)

    async def charge(self) -> None:
        """For one image."""
        if self._limit and (account := _account.get()):
            self._check(account)
            count, left = await self._dispatcher.count(account, WINDOW_S)
            if count > self._limit:
                now = time.monotonic()
                self._spent_until = {name: until for name, until in self._spent_until.items() if until > now}
                self._spent_until[account] = now + left
                raise RateLimited(self._limit, left)

    def _check(self, account: str) -> None:
        if (left := self._spent_until.get(account, 0) - time.monotonic()) > 0:
            raise RateLimited(self._limit, left)
