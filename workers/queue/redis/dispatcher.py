"""The gateway's end of the Redis streams."""

import asyncio
import hashlib
import logging
import math
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

from redis import RedisError
from redis.asyncio import BlockingConnectionPool, Redis

from pixrinse.models.errors import ServiceError
from pixrinse.workers.queue.base import Dispatcher
from pixrinse.workers.queue.messages import DeadLetter, Task, queue_full
from pixrinse.workers.queue.redis import scripts
from pixrinse.workers.queue.redis.shared_log import SharedLog
from pixrinse.workers.queue.redis.wire import RATE_PREFIX, SECRET_KEY, Keys, pack_task, unpack_reply, unpack_worker

log = logging.getLogger(__name__)

SILENCE_S = 5  # A Redis that says nothing for this long is taken to be down.
GATEWAY_LAPSE_S = 10
WARN_EVERY_S = 30


def _unavailable() -> ServiceError:
    return ServiceError("queue_unavailable", "The queue's Redis server is unreachable or full. Try again shortly.")


def fair_room(size: int, gateways: int, mine: int, depth: int) -> int:
    """An equal share of the queue, and more only while the others leave theirs unused.

    If each gateway admitted a whole queue's worth, the surplus would be read and decoded before Redis refused it.
    """
    share, theirs = math.ceil(size / gateways), max(0, depth - mine)
    return max(share, min(share + mine - theirs, size - 2 * theirs))


class RedisDispatcher(Dispatcher):
    def __init__(self, url: str, keys: Keys, size: int, secret: str, *, share_secret: bool) -> None:
        """With `share_secret`, the first gateway's secret becomes every gateway's, so that their answers agree."""
        super().__init__(size, secret)
        # redis-py's own timeout uses `wait_for`, which on Python 3.11 can swallow the cancellation of a request.
        pool = BlockingConnectionPool.from_url(url, max_connections=32, socket_timeout=None)
        self._redis: Any = Redis.from_pool(pool)
        self._admit, self._count, self._survey = map(
            self._redis.register_script, (scripts.ADMIT, scripts.COUNT, scripts.SURVEY)
        )
        self._keys = keys
        self._log = SharedLog(self._redis, keys.signatures, self._ask)
        self._share_secret = share_secret
        name = uuid.uuid4().hex
        self._replies = f"{keys.prefix}:replies:{name}"
        self._member = f"{name} {'shared' if share_secret else hashlib.sha256(secret.encode()).hexdigest()[:6]}"
        self._room = size
        self._depths: dict[str, int] = {}
        self._warned: dict[str, float] = {}
        self._reachable = True

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        with suppress(ServiceError):  # Adopt the shared secret before the first request, if Redis is up.
            await self._look_around()
        loops = [
            asyncio.create_task(self._repeat(step, pause))
            for step, pause in [(self._read_replies, 0), (self._look_around, 0.25)]
        ]
        yield
        for loop in loops:
            loop.cancel()
        await asyncio.wait(loops)
        with suppress(ServiceError):
            await self._ask(self._redis.zrem(self._keys.gateways, self._member))
        await self._redis.aclose()

    def depths(self) -> dict[str, int]:
        return self._depths

    def room(self) -> int:
        return self._room

    def agreed_secret(self) -> str:
        if not self._reachable:
            raise _unavailable()
        return self.secret

    def check_ready(self, purifier: str | None = None) -> None:
        self.agreed_secret()
        super().check_ready(purifier)

    async def count(self, name: str, window_s: int) -> tuple[int, float]:
        count, left_ms = await self._ask(self._count([RATE_PREFIX + name], [window_s]))
        return count, left_ms / 1000

    async def share(self, entry: bytes, lifetime_s: int) -> list[tuple[bytes, float]]:
        return await self._log.share(entry, lifetime_s)

    async def dead_letters(self) -> list[DeadLetter]:
        letters = await self._ask(self._redis.lrange(self._keys.dead_letters, 0, -1))
        return [DeadLetter.model_validate_json(letter) for letter in letters]

    async def _enqueue(self, task: Task) -> str:
        stream = self._keys.tasks[task.purifier]
        entry: bytes | None = await self._ask(self._admit([stream], [self._size, pack_task(task, self._replies)]))
        if not entry:
            raise queue_full()
        return entry.decode()

    async def _withdraw(self, task: Task, receipt: str) -> None:
        with suppress(ServiceError):  # Workers drop an expired task anyway.
            await self._ask(self._redis.xdel(self._keys.tasks[task.purifier], receipt))

    async def _ask(self, command: Awaitable[Any]) -> Any:
        try:
            async with asyncio.timeout(SILENCE_S):
                return await command
        except (RedisError, TimeoutError) as error:
            self._warn(
                "Redis failed, and will be tried again. Version 7 or later is needed. %s", str(error) or "Silence."
            )
            raise _unavailable() from error

    async def _read_replies(self) -> None:
        if popped := await self._ask(self._redis.blmpop(1, 1, self._replies, direction="LEFT", count=256)):
            for data in popped[1]:
                self._deliver(unpack_reply(data))

    async def _look_around(self) -> None:
        keys, before = self._keys, self._enqueued
        survey = self._survey(
            [keys.gateways, keys.workers, SECRET_KEY, *keys.tasks.values()],
            [self._member, GATEWAY_LAPSE_S, self.secret if self._share_secret else ""],
        )
        forgotten, secret, gateways, workers, depths = await self._ask(survey)
        if forgotten:  # Redis has lost its data, and so the queued tasks.
            self._fail_all(_unavailable)
        if len({member.split()[1] for member in gateways}) > 1:
            self._warn("Gateways differ in PIXRINSE_SECRET, so one image can get two answers. Give them the same.")
        self.secret = secret.decode() or self.secret
        self._room = fair_room(self._size, len(gateways), min(before, self._enqueued), sum(depths))
        self._depths = dict(zip(keys.tasks, depths, strict=True))
        self._roster = [unpack_worker(member) for member in workers]
        self._reachable = True

    async def _repeat(self, step: Callable[[], Awaitable[None]], pause: float) -> None:
        this = asyncio.current_task()
        while this and not this.cancelling():
            try:
                await step()
                if pause:
                    await asyncio.sleep(pause)
            except ServiceError:
                self._reachable, self._roster, self._depths = False, [], {}
                self._fail_all(_unavailable)
                await asyncio.sleep(0.5)

    def _warn(self, message: str, *arguments: object) -> None:
        if (now := time.monotonic()) > self._warned.get(message, -math.inf) + WARN_EVERY_S:
            self._warned[message] = now
            log.warning(message, *arguments)
