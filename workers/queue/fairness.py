"""Shares a gateway's resources among accounts, so that one busy caller cannot shut out the others."""

import asyncio
import math
from collections import Counter, deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import NamedTuple

from pixrinse.workers.queue.messages import queue_full


class Party(NamedTuple):
    """Who waits for a turn. An account's batches stand in a line of their own, and alternate with its single calls."""

    account: str
    in_batch: bool = False


class Shares:
    """Something that is refused when it runs out, such as places or bytes.

    Twice the capacity exists, and an account may hold no more than it leaves free. So a lone account gets the whole
    capacity, a second finds room beside it, and n busy ones settle at 2 / (n + 1) of the capacity each.
    """

    def __init__(self, capacity: Callable[[], int]) -> None:
        self._capacity = capacity
        self._held: Counter[str] = Counter()
        self._total = 0

    def take(self, account: str, amount: int = 1) -> None:
        """Raises `overloaded` if that would be more than the account's share."""
        left_free = 2 * self._capacity() - self._total - amount
        if amount and self._held[account] + amount > left_free:
            raise queue_full()
        self._held[account] += amount
        self._total += amount

    def give_back(self, account: str, amount: int = 1) -> None:
        self._total -= amount
        self._held[account] -= amount
        if not self._held[account]:
            del self._held[account]


class Turns:
    """Something that is waited for, such as a decoder. A free turn goes to the waiting account that holds fewest.

    `total` and `each` give how many turns there are, and how many one account may hold. Use it from one event loop.
    """

    def __init__(
        self, total: Callable[[], float] = lambda: math.inf, each: Callable[[], float] = lambda: math.inf
    ) -> None:
        self._total = total
        self._each = each
        self._held: Counter[str] = Counter()
        self._taken = 0
        self._lines: dict[Party, deque[asyncio.Future[None]]] = {}  # The one served longest ago is first.
        self.waiting = 0

    @asynccontextmanager
    async def turn(self, party: Party) -> AsyncIterator[None]:
        await self.take(party)
        try:
            yield
        finally:
            self.give_back(party)

    async def take(self, party: Party) -> None:
        granted = asyncio.get_running_loop().create_future()
        self._lines.setdefault(party, deque()).append(granted)
        self._grant()
        self.waiting += 1
        try:
            await granted
        except asyncio.CancelledError:
            if granted.cancelled():
                self._leave_line(party, granted)
            else:  # The turn came just too late.
                self.give_back(party)
            raise
        finally:
            self.waiting -= 1

    def give_back(self, party: Party) -> None:
        self._taken -= 1
        self._held[party.account] -= 1
        if not self._held[party.account]:
            del self._held[party.account]
        if party in self._lines:
            self._lines[party] = self._lines.pop(party)  # It goes to the back.
        self._grant()

    def _grant(self) -> None:
        while self._lines and self._taken < self._total():
            party = min(self._lines, key=lambda party: self._held[party.account])
            if self._held[party.account] >= self._each():
                return
            granted = self._lines[party][0]
            self._leave_line(party, granted)
            if not granted.cancelled():
                self._held[party.account] += 1
                self._taken += 1
                granted.set_result(None)

    def _leave_line(self, party: Party, granted: asyncio.Future[None]) -> None:
        line = self._lines.get(party)
        if line and granted in line:
            line.remove(granted)
            if not line:
                del self._lines[party]
