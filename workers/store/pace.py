"""How far a job has got, and how long the rest will take. Workers store it, so that asking lists no shards."""

import json
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from pixrinse.models.evaluation.plan import Plan
from pixrinse.workers.store.files import Damaged
from pixrinse.workers.store.folder import JobFolder


@dataclass
class Pace:
    folder: JobFolder
    plan: Plan
    done: Callable[[], set[int]]  # Lists the finished shards.

    def reset(self) -> None:
        """The time left is measured from the last time that a worker joined, so that downtime does not distort it."""
        self.folder.write("pace", json.dumps([time.time(), self.save()]).encode())

    def save(self) -> float:
        share = self._count()
        self.folder.write("progress", json.dumps([share]).encode())  # In a list, as half a number is still a number.
        return share

    def share(self) -> float:
        """From 0 to 1, with each shard weighted by its cost."""
        try:
            return self.folder.read_json("progress", tuple[float])[0]
        except Damaged:
            return self._count()

    def seconds_left(self, share: float) -> float | None:
        try:
            since, share_then = self.folder.read_json("pace", tuple[float, float])
        except Damaged:
            return None
        if share <= share_then:
            return None
        elapsed = max(0, time.time() - since)
        return round(elapsed * (1 - share) / (share - share_then), 1)

    def _count(self) -> float:
        done = [shard for shard in self.done() if shard < self.plan.shards]
        total = self.plan.count * sum(step.cost for step in self.plan.steps)
        return 0.99 * self._cost(done) / total  # The rest is the report.

    def _cost(self, shards: Iterable[int]) -> int:
        return sum(self.plan.step(shard).cost * len(self.plan.images(shard)) for shard in shards)
