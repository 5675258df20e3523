"""A queue inside one process."""

import asyncio
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from itertools import islice

from pixrinse.workers.messages import Reply, Task, queue_full
from pixrinse.workers.transports.base import Dispatcher, Inbox


class MemoryQueue(Dispatcher, Inbox):
    def __init__(self, size: int, secret: str) -> None:
        super().__init__(secret)
        self._size = size
        self._tasks: dict[str, Task] = {}
        self._changed = threading.Condition()
        self._workers: dict[str, str] = {}

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        self._loop = asyncio.get_running_loop()
        yield

    def workers(self) -> dict[str, str]:
        return self._workers

    async def _enqueue(self, task: Task) -> str:
        with self._changed:
            if len(self._waiting) > self._size:
                raise queue_full()
            self._tasks[task.id] = task
            self._changed.notify()
        return task.id

    async def _withdraw(self, receipt: str) -> None:
        with self._changed:
            self._tasks.pop(receipt, None)

    @contextmanager
    def announced(self, engine: str) -> Iterator[None]:
        self._workers = {"embedded": engine}
        try:
            yield
        finally:
            self._workers = {}

    def take(self, limit: int) -> list[Task]:
        with self._changed:
            self._changed.wait_for(lambda: self._tasks, timeout=0.2)
            return [self._tasks.pop(key) for key in list(islice(self._tasks, limit))]

    def answer(self, replies: list[Reply]) -> None:
        for reply in replies:
            if reply.id in self._waiting:
                self._loop.call_soon_threadsafe(self._deliver, reply)
