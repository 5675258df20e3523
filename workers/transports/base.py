"""The two ends of a queue."""

import asyncio
import time
from abc import ABC, abstractmethod
from contextlib import AbstractAsyncContextManager, AbstractContextManager

from pixrinse.models.errors import ServiceError
from pixrinse.workers.messages import Reply, Task, too_late


class Dispatcher(ABC):
    """The gateway's end. It is used from one event loop."""

    def __init__(self, secret: str) -> None:
        self.secret = secret
        self._waiting: dict[str, asyncio.Future[Reply]] = {}

    @abstractmethod
    def connected(self) -> AbstractAsyncContextManager[None]: ...

    @abstractmethod
    def workers(self) -> dict[str, str]:
        """The engine of each live, warm worker, by the worker's name."""

    def agreed_secret(self) -> str:
        return self.secret

    def check_ready(self) -> None:
        if not self.workers():
            raise ServiceError("not_ready", "No warm worker with this profile is running yet. Try again shortly.")

    async def submit(self, task: Task) -> Reply:
        answer: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
        self._waiting[task.id] = answer
        try:
            async with asyncio.timeout(task.deadline - time.monotonic()):
                receipt = await self._enqueue(task)
                try:
                    return await answer
                except asyncio.CancelledError:
                    await self._withdraw(receipt)
                    raise
        except TimeoutError:
            raise too_late() from None
        finally:
            del self._waiting[task.id]

    def _deliver(self, reply: Reply) -> None:
        """A reply that is late, or a repeat, finds nobody waiting."""
        if (answer := self._waiting.get(reply.id)) and not answer.done():
            answer.set_result(reply)

    @abstractmethod
    async def _enqueue(self, task: Task) -> str:
        """Add a task and give a receipt, or raise `queue_full()`."""

    @abstractmethod
    async def _withdraw(self, receipt: str) -> None: ...


class Inbox(ABC):
    """The worker's end. Several threads use it at once."""

    @abstractmethod
    def announced(self, engine: str) -> AbstractContextManager[None]:
        """Inside this block, gateways count the worker as ready."""

    @abstractmethod
    def take(self, limit: int) -> list[Task]:
        """Whatever is waiting, up to `limit`. It waits briefly for a first task, and never for a second."""

    @abstractmethod
    def answer(self, replies: list[Reply]) -> None: ...
