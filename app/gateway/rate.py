"""A limit on each caller's images a minute. The count is kept by the queue, so all gateways share it."""

import math
import time

from pixrinse.app.gateway.access import Caller, Role
from pixrinse.models.errors import ServiceError
from pixrinse.workers.queue.base import Dispatcher

WINDOW_S = 60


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

    def admit(self, caller: Caller) -> None:
        """Refuses a caller who is known to be over the limit. That costs no upload, and no trip to the queue."""
        left = self._spent_until.get(caller.account, 0) - time.monotonic()
        if left > 0:
            raise RateLimited(self._limit, left)

    async def charge(self, caller: Caller) -> None:
        """Counts one image. The admin has no limit."""
        if not self._limit or caller.role is Role.ADMIN:
            return
        self.admit(caller)
        count, left = await self._dispatcher.count(caller.account, WINDOW_S)
        if count > self._limit:
            now = time.monotonic()
            self._spent_until = {name: until for name, until in self._spent_until.items() if until > now}
            self._spent_until[caller.account] = now + left
            raise RateLimited(self._limit, left)
