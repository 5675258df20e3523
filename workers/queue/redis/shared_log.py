"""The log through which gateways share what the guard against repeated queries has seen."""

from collections.abc import Awaitable, Callable
from typing import Any

from pixrinse.workers.queue.redis import scripts

LENGTH = 8192  # About 5 MB. Each gateway keeps its own copy, so this only bounds how far one may fall behind.


class SharedLog:
    def __init__(self, redis: Any, key: str, ask: Callable[[Awaitable[Any]], Awaitable[Any]]) -> None:
        """`ask` awaits a command, and turns a failure of Redis into an error for callers."""
        self._script = redis.register_script(scripts.SHARE)
        self._key = key
        self._ask = ask
        self._last_had = (0, 0)  # A stream id: milliseconds on Redis's clock, and a sequence number.

    async def share(self, entry: bytes, lifetime_s: int) -> list[tuple[bytes, float]]:
        after = "-".join(map(str, self._last_had))
        rows = await self._ask(self._script([self._key], [entry, after, LENGTH, lifetime_s]))
        if not rows:  # Another server has taken over, and its clock is behind.
            self._last_had = (0, 0)
            return []
        now_ms, _ = _parse_id(rows[-1][0])
        fresh = []
        for stream_id, (_, shared) in rows:
            position = _parse_id(stream_id)
            if position > self._last_had:  # A call that was in flight beside this one may have had it first.
                self._last_had = position
                fresh.append((shared, (now_ms - position[0]) / 1000))
        return fresh


def _parse_id(stream_id: bytes) -> tuple[int, int]:
    milliseconds, sequence = stream_id.split(b"-")
    return int(milliseconds), int(sequence)
