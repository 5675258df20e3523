"""The worker's end of the Redis streams: one consumer group, so that a batch can span gateways."""

import logging
import threading
import time
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple

from redis import RedisError

from pixrinse.models.errors import ServiceError
from pixrinse.workers.queue.base import PATIENCE_S, Inbox
from pixrinse.workers.queue.messages import DeadLetter, Reply, Task, Worker
from pixrinse.workers.queue.redis import scripts
from pixrinse.workers.queue.redis.connection import check_server, connect
from pixrinse.workers.queue.redis.wire import GROUP, Keys, pack_reply, pack_worker, unpack_task
from pixrinse.workers.runtime.lifecycle import repeating
from pixrinse.workers.runtime.logs import fields

log = logging.getLogger(__name__)

HEARTBEAT_LAPSE_S = 3
MAX_DELIVERIES = 3
REPLY_EXPIRY_S = 60  # Clears the replies of a gateway that died.
STREAM_EXPIRY_S = 600  # Clears the streams of a profile that no worker runs any more.
DEAD_LETTERS, DEAD_LETTER_EXPIRY_S = 100, 7 * 86_400


class Route(NamedTuple):
    stream: bytes
    entry: bytes
    reply_to: str


class Orphan(NamedTuple):
    stream: bytes
    entry: bytes
    idle_ms: int
    deliveries: int


def _by_stream(reply: Any) -> list[tuple[bytes, Any]]:
    """Each stream and its entries. With `?protocol=3` in the URL, redis-py gives XREADGROUP's reply another shape."""
    if isinstance(reply, dict):
        return [(stream, entries) for stream, [entries] in reply.items()]
    return list(reply or [])


class RedisInbox(Inbox):
    def __init__(self, url: str, keys: Keys, purifiers: Collection[str] | None = None) -> None:
        check_server(url)
        self._redis = connect(url)
        self._answer, self._heartbeat, self._dead_letter = map(
            self._redis.register_script, (scripts.ANSWER, scripts.BEAT, scripts.DEAD_LETTER)
        )
        self._keys = keys
        self._purifiers = frozenset(purifiers or keys.tasks)
        self._streams = {keys.tasks[name]: ">" for name in self._purifiers}
        self._name = uuid.uuid4().hex[:12]
        self._in_hand: dict[str, Route] = {}
        self._reading = threading.Lock()
        self._clock_offset = 0.0  # Redis's clock, which stamps the entries, less ours.
        self._orphans: list[Orphan] = []
        self._holds_orphan = False
        self._reachable = True

    @contextmanager
    def announced(self, engine: str) -> Iterator[None]:
        member = pack_worker(Worker(self._name, engine, self._purifiers))
        self._beat(member)
        try:
            with repeating(lambda: self._beat(member), 0.5):
                yield
        finally:
            with suppress(RedisError):
                self._redis.zrem(self._keys.workers, member)

    def take(self, limit: int) -> list[Task]:
        if not self._reading.acquire(timeout=PATIENCE_S):
            return []
        try:
            if self._orphans or self._holds_orphan:
                return self._adopt()
            block = round(PATIENCE_S * 1000)
            streams = self._redis.xreadgroup(GROUP, self._name, self._streams, count=limit, block=block)
            return [task for stream, entries in _by_stream(streams) for task in self._accept(stream, entries)]
        except RedisError:  # The heartbeat reports it, and makes the group again after a flush.
            time.sleep(PATIENCE_S)
            return []
        finally:
            self._reading.release()

    def answer(self, replies: list[Reply]) -> None:
        keys: list[bytes | str] = []
        values: list[bytes] = []
        for reply in replies:
            if route := self._in_hand.get(reply.id):
                keys += route.stream, route.reply_to
                values += route.entry, pack_reply(reply)
        try:
            self._answer(keys, [*values, GROUP, REPLY_EXPIRY_S])
        except RedisError as error:  # If Redis still has the tasks, the heartbeat finds them and they run again.
            log.warning("Could not send %d replies: %s", len(replies), error)
        for reply in replies:
            self._in_hand.pop(reply.id, None)

    def is_reachable(self) -> bool:
        return self._reachable

    def _accept(self, stream: bytes, entries: list[tuple[bytes, dict[bytes, bytes]]]) -> list[Task]:
        tasks = []
        for entry, values in entries:
            age = time.monotonic() + self._clock_offset - int(entry.split(b"-")[0]) / 1000
            task, reply_to = unpack_task(values[b"task"], age)
            self._in_hand[task.id] = Route(stream, entry, reply_to)
            tasks.append(task)
        return tasks

    def _adopt(self) -> list[Task]:
        """One task of a dead worker, with nothing else in the process: if it kills again, it alone gets the blame."""
        if self._in_hand:
            time.sleep(0.002)
            return []
        self._holds_orphan = False
        try:
            orphan = self._orphans.pop()
        except IndexError:
            return []
        # Claiming resets the idle time, so of two workers that saw this orphan, only one gets it.
        entries = self._redis.xclaim(orphan.stream, GROUP, self._name, orphan.idle_ms, [orphan.entry])
        for task in self._accept(orphan.stream, entries):
            if orphan.deliveries < MAX_DELIVERIES:
                log.info("Took over a request that a worker had lost", extra=fields(request_id=task.request_id))
                self._holds_orphan = True
                return [task]
            self._give_up(task)
        return []

    def _give_up(self, task: Task) -> None:
        reason = f"{MAX_DELIVERIES} workers died while holding this image."
        log.error("Dead-lettered: %s", reason, extra=fields(request_id=task.request_id))
        letter = DeadLetter(
            request_id=task.request_id, operation=task.operation, purifier=task.purifier, time=datetime.now(UTC)
        )
        try:
            self._dead_letter([self._keys.dead_letters], [letter.model_dump_json(), DEAD_LETTERS, DEAD_LETTER_EXPIRY_S])
        finally:
            self.answer([Reply(task.id, ServiceError("inference_failed", reason))])

    def _beat(self, member: str) -> None:
        try:
            now, held = self._heartbeat(
                [self._keys.workers, *self._streams], [member, HEARTBEAT_LAPSE_S, GROUP, STREAM_EXPIRY_S]
            )
        except RedisError as error:
            if self._reachable:
                log.warning("Redis failed, and will be tried again: %s", error)
            self._reachable = False
            return
        self._reachable = True
        self._clock_offset = float(now) - time.monotonic()
        # An entry in this worker's name that is not in its hands was lost to a broken connection.
        in_hand = {route[:2] for route in self._in_hand.copy().values()}
        orphans = [Orphan(*row) for row in held if tuple(row[:2]) not in in_hand]
        self._orphans = sorted(orphans, key=lambda orphan: -orphan.deliveries)  # The least suspect are popped first.
