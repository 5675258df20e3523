"""Puts callers' images before the guard against repeated queries, and tells the operator who is probing."""

import logging
import math

from pixrinse.app.gateway.access import Caller, Role
from pixrinse.app.gateway.metrics import Metrics
from pixrinse.models.assurance.guard import Guard, Query, unguarded
from pixrinse.models.assurance.signatures import LIFETIME_S
from pixrinse.models.engines.base import Sample
from pixrinse.models.errors import ServiceError
from pixrinse.workers.queue.base import Dispatcher
from pixrinse.workers.runtime.logs import fields
from pixrinse.workers.runtime.settings import Settings

log = logging.getLogger(__name__)

WINDOW_S = 3600
LOGGED_COUNTS = {2 * 10**power for power in range(1, 9)}  # So that a busy key cannot flood the log.


class ProbeLimited(ServiceError):
    def __init__(self, limit: int, seconds: float) -> None:
        wait = max(1, math.ceil(seconds))
        super().__init__("probe_limited", f"The limit is {limit} near-duplicate images an hour. Try again in {wait} s.")
        self.headers = {"Retry-After": str(wait)}


class Probes:
    def __init__(self, settings: Settings, dispatcher: Dispatcher, metrics: Metrics) -> None:
        self.guard = Guard(lambda entry: dispatcher.share(entry, LIFETIME_S))
        self._settings = settings
        self._dispatcher = dispatcher
        self._metrics = metrics

    async def recognise(self, caller: Caller, sample: Sample, request_id: str) -> Query:
        """The admin is not guarded, so that reports can be reproduced."""
        if caller.role is Role.ADMIN or not self._settings.guard:
            return unguarded(sample)
        query = await self.guard.recognise(caller.account, sample)
        self._metrics.guarded(caller.name, query.near_duplicate)
        if query.near_duplicate:
            await self._count(caller, request_id)
        return query

    async def _count(self, caller: Caller, request_id: str) -> None:
        count, seconds_left = await self._dispatcher.count(f"probes:{caller.account}", WINDOW_S)
        if count in LOGGED_COUNTS:
            about = fields(caller=caller.name, near_duplicates=count, request_id=request_id)
            log.warning("A caller has sent many near-duplicate images this hour, and may be probing", extra=about)
        limit = self._settings.probe_limit
        if limit is not None and count > limit:
            raise ProbeLimited(limit, seconds_left)
