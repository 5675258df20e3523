"""Runs shards. The RQ worker, the embedded child process and the command line all come here."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, lru_cache

from pixrinse.models.engines import load_engine
from pixrinse.models.engines.base import DeviceError, Engine
from pixrinse.models.errors import PixrinseError, SetupError
from pixrinse.models.evaluation.attacker import Attacker
from pixrinse.models.evaluation.full_size import Files
from pixrinse.models.evaluation.harness import Harness
from pixrinse.models.evaluation.records import Estimate, ShardResult
from pixrinse.models.evaluation.report.page import render
from pixrinse.models.evaluation.report.reporter import Reporter
from pixrinse.models.evaluation.report.tables import results_csv
from pixrinse.models.evaluation.timing import timed_estimate
from pixrinse.models.images import Pixels
from pixrinse.models.tensors import has_failed
from pixrinse.workers.runtime.settings import Settings
from pixrinse.workers.store.evaluations import Evaluations
from pixrinse.workers.store.files import StoreFull, StoreUnavailable
from pixrinse.workers.store.job import Job, deployment_check

log = logging.getLogger(__name__)

MANY_SHARDS = 500
COUNTING_SHARE = 0.05  # The most of a worker's time that goes to counting a large job's shards.


class Interrupted(Exception):
    """The job has ended, or this worker is stopping. Neither is the shard's fault."""


class ShardsDiscarded(Exception):
    """Damaged shards must run again before the report can be written."""


class Runner:
    def __init__(self, settings: Settings, evaluations: Evaluations, stopping: Callable[[], bool]) -> None:
        self.settings = settings
        self.evaluations = evaluations
        self.stopping = stopping
        self.profile = settings.load_profile()
        self._attacker = Attacker(self.profile, settings.threads)
        self._harness = lru_cache(maxsize=4)(self._join)
        # The last shard's outcome until it is stored, so that waiting for the store does not compute it again.
        self._unsaved: dict[tuple[str, int], tuple[ShardResult, Pixels]] = {}
        self._next_count = 0.0

    def run(self, job: Job, shard: int, secret: str) -> None:
        """Runs one shard. It is safe to repeat. A failure that is the job's own ends the job, with its reason."""
        if not job.active or job.has(f"shards/{shard}"):
            return
        try:
            with job.attempt(shard, counted=(DeviceError, ShardsDiscarded)), self._watching_gpu():
                self._run(job, shard, self._harness(job.id, secret))
        except Interrupted, ShardsDiscarded:
            pass
        except StoreFull:
            job.note_full_disk()
            raise
        except StoreUnavailable, DeviceError:  # The job resumes once the store or a worker is back.
            raise
        except Exception as error:
            expected = isinstance(error, PixrinseError)
            log.error("Evaluation %s failed: %s", job.id, error, exc_info=not expected)
            reason = str(error) if expected else f"{type(error).__name__}: {error}"
            job.end("error", reason.encode(errors="replace"))

    def estimate(self, job: Job, secret: str) -> Estimate:
        """How long the job's missing shards will take here, from a few timed passes."""
        return timed_estimate(self._harness(job.id, secret), job.missing())

    def _run(self, job: Job, shard: int, harness: Harness) -> None:
        if shard == job.plan.shards:
            self._finish(job, harness)
            return
        if (job.id, shard) not in self._unsaved:
            self._unsaved = {(job.id, shard): harness.run(shard)}
        if job.active:  # Or a job that was just deleted would get files again.
            job.save_shard(shard, *self._unsaved[job.id, shard])
            self._count(job)
        self._unsaved = {}

    def _count(self, job: Job) -> None:
        """Updates the job's progress. Counting lists every shard, so a large job does it less often."""
        started = time.monotonic()
        if job.plan.shards <= MANY_SHARDS:
            job.save_progress()
        elif started >= self._next_count:
            job.save_progress()
            self._next_count = started + (time.monotonic() - started) / COUNTING_SHARE

    @contextmanager
    def _watching_gpu(self) -> Iterator[None]:
        """An attack that spoils the GPU must end this worker, or every later job on it would fail."""
        try:
            yield
        except RuntimeError as error:
            if has_failed(self._attacker.device):
                raise DeviceError("inference_failed", "The worker's GPU has failed.") from error
            raise

    @cached_property
    def _engine(self) -> Engine:
        settings = self.settings
        cache = settings.home / "engines"
        return load_engine(self.profile, cache, settings.engine, settings.precision, settings.threads, widen=False)

    def _join(self, evaluation_id: str, secret: str) -> Harness:
        job, datasets = self.evaluations.get(evaluation_id), self.evaluations.datasets
        if job.record.deployment != deployment_check(job.id, self.profile, secret):
            raise SetupError(
                "job_failed",
                "The job worker's PIXRINSE_PROFILE or PIXRINSE_SECRET is not the one that the job was submitted "
                "under, so its answers would not be those of /classify. Make them equal, and submit it again.",
            )
        dataset_id, checked = job.record.spec.dataset, 0.0
        everything = datasets.get(dataset_id).items
        items = [everything[index] for index in job.plan.selection()]

        def read(positions: Sequence[int]) -> Pixels:
            return datasets.pixels(dataset_id, (items[position] for position in positions), job.record.size)

        def tick() -> None:
            nonlocal checked
            if time.monotonic() > checked + 0.5:
                if self.stopping() or not job.active:
                    raise Interrupted
                checked = time.monotonic()

        def keep(step: int, position: int, upload: bytes) -> None:
            if job.active:  # Or a job that was just deleted would get files again.
                job.write(job.plan.upload_name(step, position), upload)

        files = Files(lambda position: datasets.original(dataset_id, items[position]), keep)
        harness = Harness(job.plan, items, read, self._attacker, self._engine, secret, tick, files)
        if job.active:  # It may have been deleted while the models loaded.
            job.reset_pace()
        return harness

    def _finish(self, job: Job, harness: Harness) -> None:
        if damaged := job.discard_damaged_shards(harness.tick):
            log.warning("Evaluation %s has damaged shards, which will run again: %s", job.id, damaged[:20])
            raise ShardsDiscarded
        self._attacker.drop_classifiers()  # The report needs only the engine, and memory of its own.
        reporter = Reporter(harness, job.result, job.attacked)
        report = reporter.report(job.id, job.record.created)
        renderings = {
            "report.csv": results_csv(report),
            "report.html": render(report, reporter.gallery(), self.profile.labels).encode(),
        }
        job.finish(report, renderings)
        log.info("Evaluation %s is finished", job.id)
