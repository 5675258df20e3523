"""The gateway's end of a Redis stream."""

import asyncio
import logging
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

from redis import RedisError
from redis.asyncio import BlockingConnectionPool, Redis

from pixrinse.models.errors import ServiceError
from pixrinse.workers.messages import Reply, Task, queue_full
from pixrinse.workers.transports.base import Dispatcher
from pixrinse.workers.transports.wire import SECRET_KEY, Keys, pack_task, unpack_reply

log = logging.getLogger(__name__)

# MAXLEN would drop work that was already accepted, so the length is checked first.
ADMIT = """
if redis.call('XLEN', KEYS[1]) >= tonumber(ARGV[1]) then return false end
return redis.call('XADD', KEYS[1], '*', 'task', ARGV[2])
"""


def _unavailable() -> ServiceError:
    return ServiceError("queue_unavailable", "The queue's Redis server is unreachable or full. Try again shortly.")


class RedisDispatcher(Dispatcher):
    def __init__(self, url: str, keys: Keys, size: int, secret: str, *, share_secret: bool) -> None:
        """With `share_secret`, the first gateway's secret becomes every gateway's, so that their answers agree."""
        super().__init__(secret)
        self._redis: Any = Redis.from_pool(BlockingConnectionPool.from_url(url, max_connections=32))
        self._admit = self._redis.register_script(ADMIT)
        self._keys = keys
        self._size = size
        self._share_secret = share_secret
        self._replies = f"{keys.prefix}:replies:{uuid.uuid4().hex}"
        self._workers: dict[str, str] = {}
        self._reachable = True

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        with suppress(RedisError):  # Adopt the shared secret before the first request, if Redis is up.
            await self._watch_workers()
        loops = [asyncio.create_task(self._repeat(step)) for step in (self._read_replies, self._watch_workers)]
        yield
        for loop in loops:
            loop.cancel()
        await asyncio.wait(loops)
        await self._redis.aclose()

    def workers(self) -> dict[str, str]:
        return self._workers

    def agreed_secret(self) -> str:
        if not self._reachable:
            raise _unavailable()
        return self.secret

    def check_ready(self) -> None:
        self.agreed_secret()
        super().check_ready()

    async def _enqueue(self, task: Task) -> str:
        try:
            entry: bytes | None = await self._admit([self._keys.tasks], [self._size, pack_task(task, self._replies)])
        except RedisError as error:
            raise _unavailable() from error
        if not entry:
            raise queue_full()
        return entry.decode()

    async def _withdraw(self, receipt: str) -> None:
        with suppress(RedisError):  # Workers drop an expired task anyway.
            await self._redis.xdel(self._keys.tasks, receipt)

    async def _read_replies(self) -> None:
        if popped := await self._redis.blmpop(1, 1, self._replies, direction="LEFT", count=256):
            for data in popped[1]:
                self._deliver(unpack_reply(data))

    async def _watch_workers(self) -> None:
        if self._share_secret and (theirs := await self._redis.set(SECRET_KEY, self.secret, nx=True, get=True)):
            self.secret = theirs.decode()
        seconds, _ = await self._redis.time()
        members = await self._redis.zrangebyscore(self._keys.workers, seconds, "+inf")
        self._workers = dict(member.decode().split(" ", 1) for member in members)
        self._reachable = True
        await asyncio.sleep(0.25)

    async def _repeat(self, step: Callable[[], Awaitable[None]]) -> None:
        this = asyncio.current_task()
        while this and not this.cancelling():
            try:
                await step()
            except RedisError as error:
                if self._reachable:
                    log.warning("Redis failed, and will be tried again. Version 7 or later is needed. %s", error)
                self._reachable, self._workers = False, {}
                for task_id in self._waiting:
                    self._deliver(Reply(task_id, _unavailable()))
                await asyncio.sleep(0.5)
