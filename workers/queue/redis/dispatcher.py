"""The gateway's end of the Redis streams."""

import asyncio
import hashlib
import json
import logging
import math
import time
import uuid
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

from redis import ReadOnlyError, RedisError

from pixrinse.models.errors import ServiceError
from pixrinse.workers.queue.base import Dispatcher
from pixrinse.workers.queue.messages import DeadLetter, Task, queue_full
from pixrinse.workers.queue.redis import scripts
from pixrinse.workers.queue.redis.connection import SILENCE_S, check_server, connect_async
from pixrinse.workers.queue.redis.shared_log import SharedLog
from pixrinse.workers.queue.redis.wire import RATE_PREFIX, SECRET_KEY, Keys, pack_task, unpack_reply, unpack_worker

log = logging.getLogger(__name__)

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
        check_server(url)
        self._redis = connect_async(url)
        self._count, self._survey = map(self._redis.register_script, (scripts.COUNT, scripts.SURVEY))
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

    async def count(self, name: str, window_s: int) -> tuple[int, float]:
        count, left_ms = await self._ask(self._count([RATE_PREFIX + name], [window_s]))
        return count, left_ms / 1000

    async def share(self, entry: bytes, lifetime_s: int) -> list[tuple[bytes, float]]:
        return await self._log.share(entry, lifetime_s)

    async def dead_letters(self) -> list[DeadLetter]:
        letters = await self._ask(self._redis.lrange(self._keys.dead_letters, 0, -1))
        return [DeadLetter.model_validate_json(letter) for letter in letters]

    def _check_reachable(self) -> None:
        if not self._reachable:
            raise _unavailable()

    async def _enqueue(self, task: Task) -> str:
        stream = self._keys.tasks[task.purifier]
        transaction = self._redis.pipeline()
        transaction.xadd(stream, {"task": pack_task(task, self._replies)})
        transaction.eval(scripts.ADMIT, 1, stream, self._size)
        entry, admitted = await self._ask(transaction.execute())
        if not admitted:
            raise queue_full()
        return str(entry, "ascii")

    async def _withdraw(self, task: Task, receipt: str) -> None:
        with suppress(ServiceError):  # Workers drop an expired task anyway.
            await self._ask(self._redis.xdel(self._keys.tasks[task.purifier], receipt))

    async def _ask(self, command: Awaitable[Any]) -> Any:
        try:
            async with asyncio.timeout(SILENCE_S):
                return await command
        except (RedisError, TimeoutError) as error:
            reason = str(error).rpartition(" caused error: ")[2]  # Before that, a transaction quotes its task.
            self._warn("Redis failed, and will be tried again. %s", reason or "It does not answer.")
            if isinstance(error, ReadOnlyError):
                await self._leave_old_primary()
            raise _unavailable() from error

    async def _leave_old_primary(self) -> None:
        """After a failover, drops every connection. Waiting tasks fail, as the new primary may never have had them."""
        self._fail_all(_unavailable)
        with suppress(RedisError, OSError):
            await self._redis.connection_pool.disconnect()

    async def _read_replies(self) -> None:
        if popped := await self._ask(self._redis.blmpop(1, 1, self._replies, direction="LEFT", count=256)):
            for data in popped[1]:
                self._deliver(unpack_reply(data))

    async def _look_around(self) -> None:
        keys, before = self._keys, self._enqueued
        held_back = {purifier: window.turns.waiting for purifier, window in self._windows.items()}
        survey = self._survey(
            [keys.gateways, keys.workers, SECRET_KEY, keys.held_back, *keys.tasks.values()],
            [self._member, GATEWAY_LAPSE_S, self.secret if self._share_secret else "", json.dumps(held_back)],
        )
        forgotten, secret, gateways, workers, lengths, all_held_back = await self._ask(survey)
        if forgotten:  # Redis has lost its data, and so the queued tasks.
            self._fail_all(_unavailable)
        if len({member.split()[1] for member in gateways}) > 1:
            self._warn("Gateways differ in PIXRINSE_SECRET, so one image can get two answers. Give them the same.")
        self.secret = secret.decode() or self.secret
        depths = Counter(dict(zip(keys.tasks, lengths, strict=True)))
        for of_one_gateway in all_held_back:
            depths.update(json.loads(of_one_gateway))
        mine = min(before, self._enqueued) + sum(held_back.values())
        self._room = fair_room(self._size, len(gateways), mine, depths.total())
        self._depths = depths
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
        now = time.monotonic()
        if now > self._warned.get(message, -math.inf) + WARN_EVERY_S:
            self._warned[message] = now
            log.warning(message, *arguments)
