"""The worker's end of a Redis stream: one consumer group, so that a batch can span gateways."""

import logging
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from redis import Redis, RedisError, ResponseError

from pixrinse.models.errors import ServiceError
from pixrinse.workers.messages import Reply, Task
from pixrinse.workers.transports.base import Inbox
from pixrinse.workers.transports.wire import GROUP, Keys, pack_reply, unpack_task

log = logging.getLogger(__name__)

HEARTBEAT_LAPSE_S = 3
STUCK_MS = 60_000  # A live worker that has held a task this long has lost it to a broken connection.
MAX_DELIVERIES = 3
REPLY_EXPIRY_S = 60  # Clears the replies of a gateway that died.


class RedisInbox(Inbox):
    def __init__(self, url: str, keys: Keys) -> None:
        self._redis: Any = Redis.from_url(url, max_connections=1024)
        self._keys = keys
        self._name = uuid.uuid4().hex[:12]
        self._routes: dict[str, tuple[bytes, str]] = {}  # Each task in hand: its stream entry, and where to reply.
        self._clock_offset = 0.0  # Redis's clock, which stamps the entries, less ours.
        self._orphans: list[dict[str, Any]] = []
        self._reachable = True

    @contextmanager
    def announced(self, engine: str) -> Iterator[None]:
        member, stop = f"{self._name} {engine}", threading.Event()

        def keep_beating() -> None:
            while not stop.wait(0.5):
                self._beat(member)

        self._beat(member)
        heart = threading.Thread(target=keep_beating, daemon=True)
        heart.start()
        try:
            yield
        finally:
            stop.set()
            heart.join()
            with suppress(RedisError):
                self._redis.zrem(self._keys.workers, member)

    def take(self, limit: int) -> list[Task]:
        try:
            if adopted := self._adopt():
                return adopted
            streams = self._redis.xreadgroup(GROUP, self._name, {self._keys.tasks: ">"}, count=limit, block=200)
        except RedisError:  # The heartbeat reports it, and makes the group again after a flush.
            time.sleep(0.2)
            return []
        return self._accept(streams[0][1]) if streams else []

    def answer(self, replies: list[Reply]) -> None:
        transaction = self._redis.pipeline()
        for reply in replies:
            if route := self._routes.pop(reply.id, None):
                entry, reply_to = route
                transaction.rpush(reply_to, pack_reply(reply)).expire(reply_to, REPLY_EXPIRY_S)
                transaction.xack(self._keys.tasks, GROUP, entry).xdel(self._keys.tasks, entry)
        try:
            transaction.execute()
        except RedisError as error:
            log.warning("Could not send %d replies: %s", len(replies), error)

    def _accept(self, entries: list[tuple[bytes, dict[bytes, bytes]]]) -> list[Task]:
        tasks = []
        for entry, fields in entries:
            age = time.monotonic() + self._clock_offset - int(entry.split(b"-")[0]) / 1000
            task, reply_to = unpack_task(fields[b"task"], age)
            self._routes[task.id] = entry, reply_to
            tasks.append(task)
        return tasks

    def _adopt(self) -> list[Task]:
        """One task of a dead worker. It runs alone, since it may be what killed that worker."""
        try:
            orphan = self._orphans.pop()
        except IndexError:
            return []
        # Claiming resets the idle time, so of two workers that saw this orphan, only one gets it.
        idle, entry = orphan["time_since_delivered"], orphan["message_id"]
        tasks = self._accept(self._redis.xclaim(self._keys.tasks, GROUP, self._name, idle, [entry]))
        if tasks and orphan["times_delivered"] >= MAX_DELIVERIES:
            failure = ServiceError("inference_failed", f"{MAX_DELIVERIES} workers died while holding this image.")
            self.answer([Reply(task.id, failure) for task in tasks])
            return []
        return tasks

    def _beat(self, member: str) -> None:
        try:
            seconds, microseconds = self._redis.time()
            self._clock_offset = seconds + microseconds / 1e6 - time.monotonic()
            with suppress(ResponseError):  # It exists already.
                self._redis.xgroup_create(self._keys.tasks, GROUP, "0", mkstream=True)
            step = self._redis.pipeline()
            step.zadd(self._keys.workers, {member: seconds + HEARTBEAT_LAPSE_S})
            step.zremrangebyscore(self._keys.workers, "-inf", seconds - 1).zrange(self._keys.workers, 0, -1)
            step.xpending_range(self._keys.tasks, GROUP, "-", "+", count=1000, idle=1000)
            *_, members, pending = step.execute()
            live = {member.split()[0] for member in members}
            self._orphans = [p for p in pending if p["consumer"] not in live or p["time_since_delivered"] > STUCK_MS]
            self._reachable = True
        except RedisError as error:
            if self._reachable:
                log.warning("Redis failed, and will be tried again: %s", error)
            self._reachable = False
