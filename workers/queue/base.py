"""The two ends of a queue."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager

from pixrinse.models.errors import ServiceError
from pixrinse.workers.queue.fairness import Party
from pixrinse.workers.queue.messages import DeadLetter, Reply, Task, Worker, no_worker, too_late
from pixrinse.workers.queue.window import Window

PATIENCE_S = 0.2  # How long a worker waits for a task before it looks whether it should stop.


class Dispatcher(ABC):
    """The gateway's end. It is used from one event loop."""

    def __init__(self, size: int, secret: str) -> None:
        self.secret = secret
        self._size = size
        self._enqueued = 0  # Those of the waiting tasks that have reached the queue.
        self._roster: list[Worker] = []
        self._waiting: dict[str, asyncio.Future[Reply]] = {}
        self._windows: dict[str, Window] = defaultdict(lambda: Window(self.room))

    @abstractmethod
    def connected(self) -> AbstractAsyncContextManager[None]: ...

    @abstractmethod
    def depths(self) -> dict[str, int]:
        """The tasks that are held back, queued or running, by purifier."""

    @abstractmethod
    async def count(self, name: str, window_s: int) -> tuple[int, float]:
        """Add one to a counter that lapses `window_s` after it began. Gives the count, and the seconds left."""

    async def share(self, entry: bytes, lifetime_s: int) -> list[tuple[bytes, float]]:
        """Adds an entry to the guard's log. Gives those that this gateway has not had yet, with their ages in seconds.

        All gateways get the entries in one order. A gateway that is alone has only its own.
        """
        return [(entry, 0)]

    async def dead_letters(self) -> list[DeadLetter]:
        return []

    def workers(self) -> dict[str, str]:
        """The engine of each live, warm worker, by the worker's name."""
        return {worker.name: worker.engine for worker in self._roster}

    def serving(self, purifier: str) -> int:
        """How many workers serve it."""
        return sum(worker.purifiers is None or purifier in worker.purifiers for worker in self._roster)

    def room(self) -> int:
        """How many requests this gateway should hold open."""
        return self._size

    def window(self, purifier: str) -> int:
        """How many tasks for it one account may have in the queue."""
        return self._windows[purifier].size()

    def agreed_secret(self) -> str:
        self._check_reachable()
        return self.secret

    def check_ready(self, purifier: str | None = None) -> None:
        self._check_reachable()
        if not self._roster:
            raise no_worker()
        if purifier and not self.serving(purifier):
            raise ServiceError(
                "purifier_not_loaded",
                f"No warm worker serves '{purifier}'. To enable it, start a worker with it in "
                "PIXRINSE_ALLOWED_PURIFIERS, or in PIXRINSE_WORKER_PURIFIERS, which lists all that the worker serves.",
            )

    async def submit(self, task: Task, party: Party) -> Reply:
        """Queues the task when it is the party's turn, and waits for its reply."""
        window = self._windows[task.purifier]
        try:
            async with asyncio.timeout(task.deadline - time.monotonic()), window.turns.turn(party):
                self._check_reachable()
                queued = time.monotonic()
                reply = await self._exchange(task)
                ran_s = reply.inference_ms / 1000
                window.adapt(time.monotonic() - queued - ran_s, ran_s)
                return reply
        except TimeoutError:
            raise too_late() from None

    async def _exchange(self, task: Task) -> Reply:
        answer: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
        self._waiting[task.id] = answer
        try:
            receipt = await self._enqueue(task)
            self._enqueued += 1
            try:
                return await answer
            except asyncio.CancelledError:
                await self._withdraw(task, receipt)
                raise
            finally:
                self._enqueued -= 1
        finally:
            del self._waiting[task.id]

    def _check_reachable(self) -> None:  # noqa: B027
        """Raises if the queue is known to be down."""

    def _deliver(self, reply: Reply) -> None:
        """A reply that is late, or a repeat, finds nobody waiting."""
        answer = self._waiting.get(reply.id)
        if answer and not answer.done():
            answer.set_result(reply)

    def _fail_all(self, error: Callable[[], ServiceError]) -> None:
        for task_id in self._waiting:
            self._deliver(Reply(task_id, error()))

    @abstractmethod
    async def _enqueue(self, task: Task) -> str:
        """Add a task and give a receipt, or raise `queue_full()`."""

    @abstractmethod
    async def _withdraw(self, task: Task, receipt: str) -> None: ...


class Inbox(ABC):
    """The worker's end. Several threads use it at once."""

    @abstractmethod
    def announced(self, engine: str) -> AbstractContextManager[None]:
        """Inside this block, gateways count the worker as ready."""

    @abstractmethod
    def take(self, limit: int) -> list[Task]:
        """Whatever is waiting, up to `limit` of a purifier. It waits briefly for one task, never for a second."""

    @abstractmethod
    def answer(self, replies: list[Reply]) -> None: ...

    def is_reachable(self) -> bool:
        """Whether the worker can take tasks and answer them."""
        return True
