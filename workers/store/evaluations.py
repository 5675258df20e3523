"""Evaluations in the store. A job's status is read off the files that it has, so there is none to go stale."""

import hmac
import json
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Literal

import numpy as np
from pydantic import BaseModel

from pixrinse.models.errors import CallerError
from pixrinse.models.evaluation.plan import Plan
from pixrinse.models.evaluation.records import Progress, ShardResult, State, Summary
from pixrinse.models.evaluation.spec import EvaluationSpec
from pixrinse.models.evaluation.suite import resolve
from pixrinse.models.images import Pixels
from pixrinse.models.profile import Profile
from pixrinse.workers.store.datasets import Datasets
from pixrinse.workers.store.files import FULL, Store, StoreFull
from pixrinse.workers.store.ids import new_id, now, read_record

# The first of these files that a job has gives its state.
MARKS: dict[str, State] = {"cancelled": "cancelled", "summary.json": "finished", "error": "failed", "pace": "running"}


class Record(BaseModel):
    format_version: Literal[1] = 1
    id: str
    created: str
    spec: EvaluationSpec
    available: int  # Images in the dataset.
    size: int  # Their side.
    deployment: str  # See `deployment_check`.


def deployment_check(evaluation_id: str, profile: Profile, secret: str) -> str:
    """Lets a worker see that it has the gateway's profile and secret, without which its answers would differ."""
    return hmac.new(secret.encode(), f"{evaluation_id} {profile.fingerprint}".encode(), "sha256").hexdigest()[:16]


class Job:
    def __init__(self, store: Store, evaluation_id: str) -> None:
        self.id = evaluation_id
        self.record = Record.model_validate_json(read_record(store, "evaluation", evaluation_id))
        self.plan = Plan(self.record.spec, self.record.available)
        self._store = store
        self._folder = f"evaluations/{evaluation_id}"

    def read(self, name: str) -> bytes:
        return self._store.read(f"{self._folder}/{name}")

    def write(self, name: str, content: bytes) -> None:
        self._store.write(f"{self._folder}/{name}", content)

    def remove(self, name: str) -> None:
        self._store.remove(f"{self._folder}/{name}")

    def has(self, name: str) -> bool:
        return self._store.exists(f"{self._folder}/{name}")

    @property
    def state(self) -> State:
        return next((state for name, state in MARKS.items() if self.has(name)), "queued")

    @property
    def active(self) -> bool:
        return self.has("evaluation.json") and self.state in ("queued", "running")

    def end(self, mark: str, content: bytes = b"") -> None:
        if self.active:
            try:
                self.write(mark, content)
            except StoreFull:
                if mark != "error":
                    raise
                self.write(mark, b"")  # A full disk still takes an empty file.
        self._store.remove(f"pending/{self.id}")

    def delete(self) -> None:
        if self.active:
            raise CallerError("in_use", "The evaluation has not ended. Cancel it first.")
        self.remove("evaluation.json")
        self._store.remove(self._folder)

    def save_shard(self, shard: int, result: ShardResult, pixels: Pixels) -> None:
        """A shard has one file name, so running it twice cannot count it twice."""
        if self.plan.step(shard).attack:
            self.write(f"attacked/{shard}", pixels.tobytes())
        self.write(f"shards/{shard}", result.model_dump_json().encode())

    def result(self, shard: int) -> ShardResult:
        return ShardResult.model_validate_json(self.read(f"shards/{shard}"))

    def attacked(self, shard: int) -> Pixels:
        return np.frombuffer(self.read(f"attacked/{shard}"), np.uint8).reshape(
            -1, self.record.size, self.record.size, 3
        )

    def done(self) -> set[int]:
        return set(map(int, self._store.names(f"{self._folder}/shards")))

    def missing(self) -> list[int]:
        """What can run now. Writing the report is one more shard, after all the others."""
        return sorted(set(range(self.plan.shards)) - self.done()) or [self.plan.shards]

    def reset_pace(self) -> None:
        """The ETA is measured from the last time that a worker joined, so that downtime does not distort it."""
        self.write("pace", json.dumps([time.time(), self._share_done()]).encode())

    def progress(self) -> Progress:
        state = self.state
        share, eta = 1 if state == "finished" else self._share_done(), None
        if state == "running":
            since, share_then = json.loads(self.read("pace"))
            if share > share_then:
                eta = round(max(0, time.time() - since) * (1 - share) / (share - share_then), 1)
        summary = Summary(results=[], worst_case=[], warnings=[])
        return Progress(
            **dict(Summary.model_validate_json(self.read("summary.json")) if state == "finished" else summary),
            id=self.id,
            created=self.record.created,
            status=state,
            progress=round(share, 4),
            eta_seconds=eta,
            error=(self.read("error").decode() or FULL) if state == "failed" else None,
            spec=self.record.spec,
        )

    def _share_done(self) -> float:
        def cost(shards: Iterable[int]) -> int:
            return sum(self.plan.step(shard).cost * len(self.plan.images(shard)) for shard in shards)

        return 0.99 * cost(self.done()) / cost(range(self.plan.shards))  # The rest is the report.


class Evaluations:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.datasets = Datasets(store)

    def submit(self, spec: EvaluationSpec, profile: Profile, secret: str) -> Job:
        spec = resolve(spec, profile)
        try:
            dataset = self.datasets.get(spec.dataset)
        except CallerError as error:
            raise CallerError("unknown_dataset", error.message) from error
        if (dataset.input, dataset.classes) != (profile.manifest.input, profile.classes_hash):
            raise CallerError(
                "unfit_dataset", "The dataset was read for other classes or another size. Upload it again."
            )
        if Plan(spec, len(dataset.items)).count < 2 and any(attack.attack.universal for attack in spec.attacks):
            raise CallerError("invalid_request", "A universal attack needs two images: one to fit, and one to score.")
        record = Record(
            id=(evaluation_id := new_id()),
            created=now(),
            spec=spec,
            available=len(dataset.items),
            size=dataset.input.size,
            deployment=deployment_check(evaluation_id, profile, secret),
        )
        pending, folder = f"pending/{evaluation_id}", f"evaluations/{evaluation_id}"
        with self._store.all_or_none(pending, folder):
            self._store.write(pending, b"")
            self._store.write(f"{folder}/evaluation.json", record.model_dump_json().encode())
        return self.get(evaluation_id)

    def get(self, evaluation_id: str) -> Job:
        return Job(self._store, evaluation_id)

    def all(self) -> list[Job]:
        return self._jobs_in("evaluations")

    def pending(self) -> list[Job]:
        """Oldest first. They have their own folder, so finding them takes no longer as history grows."""
        return [job for job in self._jobs_in("pending") if job.active]

    def delete_dataset(self, dataset_id: str) -> None:
        if users := [job.id for job in self.pending() if job.record.spec.dataset == dataset_id]:
            raise CallerError("in_use", f"The evaluation {users[0]} needs this dataset. Cancel it first.")
        self.datasets.delete(dataset_id)

    def _jobs_in(self, folder: str) -> list[Job]:
        jobs = []
        for name in self._store.names(folder):
            with suppress(CallerError):  # It is being made or deleted.
                jobs.append(self.get(name))
        return jobs
