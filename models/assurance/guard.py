"""The guard against repeated queries. Gateways run it on callers, and evaluations on the `query` threat.

A caller's near-duplicates of one image share its draw of the noise, so trying again gains nothing. That alone would
make a search easier, so their scores are coarse, and a label that changes among them is checked with further draws.
Every label is computed from the image in hand: near-duplicates can be honest, and of another class.
"""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from pixrinse.models.assurance.signatures import LIFETIME_S, Memory, Original, signature_of
from pixrinse.models.engines.base import Sample
from pixrinse.models.engines.noise import Floats, derived_seed

# Adds an entry to the log that all gateways share. Gives each entry that this gateway has not had yet, its own
# included, with its age in seconds. Every gateway gets them in the same order.
Share = Callable[[bytes], Awaitable[list[tuple[bytes, float]]]]

CHECK_DRAWS = 5
SCORE_STEPS = 5  # Even steps, so that unlikely classes all get zero. Finer scores for those would add up to a fine one.


async def share_with_nobody(entry: bytes) -> list[tuple[bytes, float]]:
    return [(entry, 0)]


@dataclass(frozen=True)
class Query:
    """An image as the guard has judged it."""

    caller: str  # Empty if the image is not guarded.
    signature: bytes
    sample: Sample  # With the seed that it is to be classified under.
    near_duplicate: bool  # The very image that was sent first is not one, however often it comes.

    def shown[Scores: (float, NDArray[np.floating])](self, scores: Scores) -> Scores:
        """Scores from 0 to 1, as precise as this caller may have them."""
        if not self.near_duplicate:
            return scores
        coarse: Scores = np.round(scores * SCORE_STEPS) / SCORE_STEPS
        return coarse

    @property
    def sample_to_show(self) -> Sample:
        """For /purify. A purified image gives its noise away, so that is never the noise that decides a label."""
        if not self.caller:
            return self.sample
        return replace(self.sample, seed=derived_seed(self.sample.seed, "shown"))


def unguarded(sample: Sample) -> Query:
    return Query("", b"", sample, near_duplicate=False)


class Guard:
    """It is used from one event loop."""

    def __init__(self, share: Share = share_with_nobody) -> None:
        self.memory = Memory()
        self._share = share

    async def recognise(self, caller: str, sample: Sample) -> Query:
        """`sample` has the seed of its own pixels."""
        signature = signature_of(sample.pixels)
        original = self.memory.find(caller, signature)
        if original is None:
            # Another gateway may have had one like it, even a moment ago. The first in the log is the original.
            await self._record(caller, signature, seed=sample.seed)
            original = self.memory.find(caller, signature)
        seed = sample.seed if original is None else original.seed
        return Query(caller, signature, replace(sample, seed=seed), near_duplicate=seed != sample.seed)

    async def classify(self, query: Query, purifier: str, run: Callable[[Sample], Awaitable[Floats]]) -> Floats:
        """The logits to answer with. `run` gives those of one sample."""
        logits = await run(query.sample)
        label = int(logits.argmax())
        if not query.near_duplicate or label == await self._usual_label(query, purifier, label):
            return logits
        seeds = [derived_seed(query.sample.seed, f"check {draw}") for draw in range(CHECK_DRAWS)]
        draws = await asyncio.gather(*(run(replace(query.sample, seed=seed)) for seed in seeds))
        checked: Floats = np.mean(draws, 0)
        return checked

    async def _usual_label(self, query: Query, purifier: str, label: int) -> int:
        """The class of the original's first near-duplicate. If this query is that one, it is `label`."""
        original = self.memory.find(query.caller, query.signature)
        if original is None:  # It has just been forgotten.
            return label
        if purifier not in original.labels:
            await self._record(query.caller, query.signature, purifier=purifier, label=label)
        return original.labels.get(purifier, label)

    async def _record(self, caller: str, signature: bytes, **facts: int | str) -> None:
        """Writes to the shared log, and then catches up with it."""
        entry = json.dumps({"caller": caller, "signature": signature.hex(), **facts})
        for shared, age in await self._share(entry.encode()):
            self._learn(shared, age)

    def _learn(self, shared: bytes, age: float) -> None:
        entry = json.loads(shared)
        caller, signature = entry["caller"], bytes.fromhex(entry["signature"])
        if "seed" in entry:
            self.memory.add(caller, signature, Original(entry["seed"], time.monotonic() + LIFETIME_S - age))
        elif original := self.memory.find(caller, signature):
            original.labels.setdefault(entry["purifier"], entry["label"])
