"""Runs decoding and encoding off the event loop, and gives callers fair turns at it."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from pixrinse.app.gateway.access import Caller
from pixrinse.models.decoding.pool import LargeImage
from pixrinse.models.system.hardware import cores
from pixrinse.workers.queue.fairness import Turns

MAX_THREADS_EACH = 8
LARGE_JSON_BYTES = 16 * 2**20


class Codecs:
    """One account may keep every core busy, and there is always one more thread for the others.

    Work that needs much memory has a thread of its own, and so holds up no ordinary image.
    """

    def __init__(self) -> None:
        each = min(cores(), MAX_THREADS_EACH)
        self._ordinary = Turns(total=lambda: each + 1, each=lambda: each)
        self._large = Turns(total=lambda: 1)
        self._threads = ThreadPoolExecutor(each + 2, "codec")

    async def run[Result](self, caller: Caller, work: Callable[[], Result], *, large: bool = False) -> Result:
        turns = self._large if large else self._ordinary
        await turns.take(caller.party)
        running = asyncio.get_running_loop().run_in_executor(self._threads, work)

        def end_turn(_: object) -> None:
            running.exception()  # Marks it as seen, in case the caller has left.
            turns.give_back(caller.party)

        # The turn lasts as long as the work, or a caller could get more turns by hanging up.
        running.add_done_callback(end_turn)
        return await asyncio.shield(running)

    async def parse[Result](self, caller: Caller, body: bytes, work: Callable[[], Result]) -> Result:
        """`work` reads a JSON body, which takes several times the body's size in memory."""
        return await self.run(caller, work, large=len(body) > LARGE_JSON_BYTES)

    async def decode[Result](self, caller: Caller, work: Callable[[bool], Result]) -> Result:
        """`work` is told whether it may decode a large image, and raises LargeImage if it meets one and may not."""
        with suppress(LargeImage):
            return await self.run(caller, lambda: work(False))
        return await self.run(caller, lambda: work(True), large=True)
