"""One evaluation in the store. Its state is read off the files that it has, so there is none to go stale."""

import hmac
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Literal

import numpy as np
from pydantic import BaseModel

from pixrinse.models.errors import CallerError, SetupError
from pixrinse.models.evaluation.plan import Plan
from pixrinse.models.evaluation.records import Progress, Report, ShardResult, State, Summary
from pixrinse.models.evaluation.spec import EvaluationSpec
from pixrinse.models.images import Pixels
from pixrinse.models.profile import Profile
from pixrinse.workers.store.files import Damaged, Store, StoreFull, StoreUnavailable
from pixrinse.workers.store.folder import JobFolder
from pixrinse.workers.store.ids import is_id, time_of
from pixrinse.workers.store.pace import Pace

RECORD = "evaluation.json"
DISK_FULL = "disk-full"
MAX_ATTEMPTS = 5

# The first of these files that a job has says how it ended.
ENDINGS: dict[str, State] = {
    "cancelled": "cancelled",
    "summary.json": "finished",
    "error": "failed",
    "report.json": "finished",
}

LOST_REASON = "The reason could not be stored, or its file is damaged. The job worker's log has it."
WAITS_FOR_ROOM = "The store's disk is full. The evaluation keeps its finished shards, and goes on once there is room."
WAITS_FOR_PROFILE = "It was submitted under another profile. Only a job worker with that profile will run it."


class Record(BaseModel):
    format_version: Literal[1] = 1
    id: str
    created: str
    spec: EvaluationSpec
    available: int  # Images in the dataset.
    size: int  # Their side.
    deployment: str  # See `deployment_check`.
    profile: str | None = None  # The fingerprint of the profile whose workers run it. Without one, any worker tries.


def deployment_check(evaluation_id: str, profile: Profile, secret: str) -> str:
    """Lets a worker see that it has the gateway's profile and secret, without which its answers would differ."""
    return hmac.new(secret.encode(), f"{evaluation_id} {profile.fingerprint}".encode(), "sha256").hexdigest()[:16]


class Job(JobFolder):
    def __init__(self, store: Store, evaluation_id: str, fingerprint: str | None, ring: Callable[[], None]) -> None:
        """`fingerprint` is that of the reader's profile. `ring` wakes the job workers."""
        super().__init__(store, evaluation_id)
        self._fingerprint = fingerprint
        self._ring = ring
        self._marker = f"pending/{evaluation_id}"
        self._record: Record | None = None
        if is_id(evaluation_id):
            with suppress(Damaged):
                self._record = self.read_json(RECORD, Record)
            # Results that have lost their record still count as a job, so that they can be fetched and deleted.
            if self._record or self.names() & {RECORD, "report.json"} or self.done():
                return
        raise CallerError("not_found", "There is no evaluation with that id.")

    @property
    def record(self) -> Record:
        if self._record is None:
            raise self.damaged(RECORD)
        return self._record

    @cached_property
    def plan(self) -> Plan:
        return Plan(self.record.spec, self.record.available)

    @property
    def foreign(self) -> bool:
        """Whether it was submitted under another profile than the reader's."""
        return bool(self._fingerprint and self.record.profile not in (None, self._fingerprint))

    @property
    def state(self) -> State:
        names = self.names()
        for name, state in ENDINGS.items():
            if name in names:
                return state
        if self._record is None or RECORD not in names:
            return "failed"
        return "running" if "pace" in names else "queued"

    @property
    def active(self) -> bool:
        return self.state in ("queued", "running")

    def end(self, mark: Literal["cancelled", "error"], reason: bytes = b"") -> None:
        """Ends the job, unless it has ended already."""
        if self.active:
            try:
                self.write(mark, reason)
            except StoreFull:
                self.write(mark, b"")  # A full disk still takes an empty file.
        self._store.remove(self._marker)

    def finish(self, report: Report, renderings: dict[str, bytes]) -> None:
        """Stores the report and its other forms. report.json comes after those, as it makes the job finished."""
        if self.active:
            for name, content in renderings.items():
                self.write(name, content)
            self.write("report.json", report.model_dump_json().encode())
            self.write("summary.json", report.model_dump_json(include=set(Summary.model_fields)).encode())
        self._store.remove(self._marker)

    def resume(self) -> None:
        """Lets a failed or cancelled job go on from the shards that it has."""
        for name in ("attempts", "error", "cancelled"):
            self.remove(name)
        if self.active:
            self.enqueue()

    def enqueue(self) -> None:
        """Writes the marker by which workers find the job."""
        self._store.write(self._marker, b"")
        self._ring()

    def delete(self) -> None:
        if self.active:
            raise CallerError("in_use", "The evaluation has not ended. Cancel it first.")
        self.remove(RECORD)
        self._store.remove(self._folder)

    @contextmanager
    def attempt(self, shard: int, counted: tuple[type[Exception], ...]) -> Iterator[None]:
        """Counts a run of a shard against its limit, if the worker dies in it or raises one of `counted`."""
        name, earlier = f"attempts/{shard}", b""  # A byte for each.
        with suppress(Damaged):
            earlier = self.read(name)
        if len(earlier) >= MAX_ATTEMPTS:
            raise SetupError(
                "job_failed",
                f"One shard was tried {MAX_ATTEMPTS} times. Each time its worker died, lost its GPU or found its "
                "files damaged. The workers may be out of memory: their logs say more.",
            )
        self.write(name, earlier + b".")
        counts = False
        try:
            yield
        except counted:
            counts = True
            raise
        finally:
            if not counts:
                self.remove(name)

    def note_full_disk(self) -> None:
        with suppress(StoreFull):  # There may be no room even for a name.
            self.write(DISK_FULL, b"")

    def save_shard(self, shard: int, result: ShardResult, pixels: Pixels) -> None:
        """A shard has one file name, so running it twice cannot count it twice."""
        if self.plan.step(shard).attack:
            self.write(f"attacked/{shard}", pixels.tobytes())
        self.write(f"shards/{shard}", result.model_dump_json().encode())
        if self.has(DISK_FULL):
            self.remove(DISK_FULL)

    def result(self, shard: int) -> ShardResult:
        return self.read_json(f"shards/{shard}", ShardResult)

    def attacked(self, shard: int) -> Pixels:
        name, size = f"attacked/{shard}", self.record.size
        try:
            return np.frombuffer(self.read(name), np.uint8).reshape(len(self.plan.images(shard)), size, size, 3)
        except ValueError:
            raise self.damaged(name) from None

    def check_attacked(self) -> None:
        """Raises `Damaged` unless every attacked image can be read."""
        for shard in range(self.plan.shards):
            self._check_images(shard)

    def discard_damaged_shards(self, tick: Callable[[], None]) -> list[int]:
        """Removes the shards whose files are damaged, so that they run again. `tick` is called for each shard."""
        damaged = []
        for shard in range(self.plan.shards):
            tick()
            try:
                self.result(shard)
                self._check_images(shard)
            except Damaged:
                self.remove(f"shards/{shard}")
                damaged.append(shard)
        return damaged

    def _check_images(self, shard: int) -> None:
        attack = self.plan.step(shard).attack
        if attack:
            self.attacked(shard)
        if attack and attack.full_size:
            for image in self.plan.images(shard):
                self.read(self.plan.upload_name(shard % len(self.plan.steps), image))

    def report(self) -> Report:
        return self.read_json("report.json", Report)

    def done(self) -> set[int]:
        return {int(name) for name in self.names("shards") if name.isdecimal()}

    def missing(self) -> list[int]:
        """What can run now. Writing the report is one more shard, after all the others."""
        return sorted(set(range(self.plan.shards)) - self.done()) or [self.plan.shards]

    def reset_pace(self) -> None:
        Pace(self, self.plan, self.done).reset()

    def save_progress(self) -> None:
        Pace(self, self.plan, self.done).save()

    def progress(self) -> Progress:
        """What the API shows of the job. One whose files are too damaged to describe is shown as failed."""
        try:
            return self._progress()
        except Damaged as error:
            return self._described("failed", error=error.message)

    def _progress(self) -> Progress:
        state, pace = self.state, Pace(self, self.plan, self.done)
        if state == "finished":
            return self._described(state, share=1).model_copy(update=self._summary())
        share = pace.share()
        if state == "failed":
            return self._described(state, share, error=self._reason())
        progress = self._described(state, share)
        if state != "cancelled":
            self._restore_marker()
            progress.eta_seconds = pace.seconds_left(share)
            if self.has(DISK_FULL):
                progress.warnings.append(WAITS_FOR_ROOM)
            if self.foreign:
                progress.warnings.append(WAITS_FOR_PROFILE)
        return progress

    def _described(self, state: State, share: float = 0, error: str | None = None) -> Progress:
        return Progress(
            id=self.id,
            created=self._record.created if self._record else time_of(self.id),
            spec=self._record.spec if self._record else EvaluationSpec(dataset=""),
            status=state,
            progress=round(share, 4),
            eta_seconds=None,
            error=error,
            results=[],
            worst_case=[],
            warnings=[],
        )

    def _summary(self) -> dict[str, object]:
        """summary.json is only a short copy of the report's first fields."""
        try:
            summary = self.read_json("summary.json", Summary)
        except Damaged:
            summary = self.report()
        return {field: getattr(summary, field) for field in Summary.model_fields}

    def _reason(self) -> str:
        if not self.has("error"):
            raise self.damaged(RECORD)
        return self.read("error").replace(b"\0", b"").decode(errors="replace") or LOST_REASON

    def _restore_marker(self) -> None:
        """A job that has lost its marker would otherwise wait for ever."""
        with suppress(StoreFull, StoreUnavailable):
            if not self._store.exists(self._marker):
                self.enqueue()
