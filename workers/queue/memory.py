"""A queue inside one process."""

import asyncio
import threading
import time
from collections import Counter
from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from itertools import islice

from pixrinse.workers.queue.base import PATIENCE_S, Dispatcher, Inbox
from pixrinse.workers.queue.fairness import Party
from pixrinse.workers.queue.messages import Reply, Task, Worker, no_worker, queue_full


class MemoryQueue(Dispatcher, Inbox):
    def __init__(self, size: int, secret: str, purifiers: Collection[str] | None = None) -> None:
        super().__init__(size, secret)
        self._purifiers = None if purifiers is None else frozenset(purifiers)
        self._tasks: dict[str, Task] = {}
        self._admitted: Counter[str] = Counter()  # Tasks that are queued or running, by purifier.
        self._changed = threading.Condition()
        self._depths: Counter[str] = Counter()
        self._counters: dict[str, tuple[int, float]] = {}  # Each count and its end, the oldest first.

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        self._loop = asyncio.get_running_loop()
        yield

    def depths(self) -> dict[str, int]:
        return self._depths

    async def count(self, name: str, window_s: int) -> tuple[int, float]:
        now = time.monotonic()
        while self._counters:
            oldest = next(iter(self._counters))
            if self._counters[oldest][1] > now:
                break
            del self._counters[oldest]
        count, end = self._counters.get(name, (0, now + window_s))
        if end <= now:  # It has lapsed behind a counter with a longer window.
            del self._counters[name]
            count, end = 0, now + window_s
        self._counters[name] = count + 1, end
        return count + 1, end - now

    async def submit(self, task: Task, party: Party) -> Reply:
        self._depths[task.purifier] += 1
        try:
            return await super().submit(task, party)
        finally:
            self._depths[task.purifier] -= 1

    async def _exchange(self, task: Task) -> Reply:
        """Each purifier has a queue's worth of places, as on Redis. A batch with `detect` uses two purifiers."""
        if self._admitted[task.purifier] >= self._size:
            raise queue_full()
        self._admitted[task.purifier] += 1
        try:
            return await super()._exchange(task)
        finally:
            self._admitted[task.purifier] -= 1

    async def _enqueue(self, task: Task) -> str:
        with self._changed:
            self._tasks[task.id] = task
            self._changed.notify()
        return task.id

    async def _withdraw(self, task: Task, receipt: str) -> None:
        with self._changed:
            self._tasks.pop(receipt, None)

    @contextmanager
    def announced(self, engine: str) -> Iterator[None]:
        self._roster = [Worker("embedded", engine, self._purifiers)]
        try:
            yield
        finally:
            self._roster = []
            if self._waiting:  # There is no other worker to take them over.
                with suppress(RuntimeError):  # The loop has just closed.
                    self._loop.call_soon_threadsafe(self._fail_all, no_worker)

    def take(self, limit: int) -> list[Task]:
        with self._changed:
            self._changed.wait_for(lambda: self._tasks, PATIENCE_S)
            return [self._tasks.pop(key) for key in list(islice(self._tasks, limit))]

    def answer(self, replies: list[Reply]) -> None:
        for reply in replies:
            if reply.id in self._waiting:
                self._loop.call_soon_threadsafe(self._deliver, reply)
