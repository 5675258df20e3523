"""Runs shards. The RQ worker, the embedded child process and the command line all come here."""

import logging
import time
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache

from pixrinse.models.engines.base import DeviceError, Engine
from pixrinse.models.errors import PixrinseError, SetupError
from pixrinse.models.evaluation.attacker import Attacker
from pixrinse.models.evaluation.harness import Harness
from pixrinse.models.evaluation.records import Summary
from pixrinse.models.evaluation.report.page import render
from pixrinse.models.evaluation.report.reporter import Reporter
from pixrinse.models.evaluation.report.tables import results_csv
from pixrinse.models.images import Pixels
from pixrinse.workers.inference import warm_engine
from pixrinse.workers.runtime.settings import Settings
from pixrinse.workers.store.evaluations import Evaluations, Job, deployment_check
from pixrinse.workers.store.files import StoreUnavailable

log = logging.getLogger(__name__)

MAX_ATTEMPTS = 5


class Interrupted(Exception):
    """The job has ended, or this worker is stopping. Neither is the shard's fault."""


class Runner:
    def __init__(self, settings: Settings, evaluations: Evaluations, stopping: Callable[[], bool]) -> None:
        self.settings = settings
        self.evaluations = evaluations
        self.stopping = stopping
        self.profile = settings.load_profile()
        self._attacker = Attacker(self.profile, settings.threads)
        self._harness = lru_cache(maxsize=4)(self._join)

    def run(self, job: Job, shard: int, secret: str) -> None:
        """Safe to repeat. A failure ends the job with its reason."""
        if not job.active or job.has(f"shards/{shard}"):
            return
        attempts = f"attempts/{shard}"  # A byte for each. Only a worker that dies leaves it behind.
        try:
            earlier = job.read(attempts) if job.has(attempts) else b""
            if len(earlier) >= MAX_ATTEMPTS:
                raise SetupError("job_failed", f"{MAX_ATTEMPTS} workers died on one shard. They may be out of memory.")
            job.write(attempts, earlier + b".")
            harness = self._harness(job.id, secret)
            if shard < job.plan.shards:
                outcome = harness.run(shard)
                if job.active:  # Or a job that was just deleted would get files again.
                    job.save_shard(shard, *outcome)
            else:
                self._finish(job, harness)
        except Interrupted:
            pass
        except (StoreUnavailable, DeviceError):  # Not the job's fault. It resumes once the store or a worker is back.
            raise
        except Exception as error:
            expected = isinstance(error, PixrinseError)
            log.error("Evaluation %s failed: %s", job.id, error, exc_info=not expected)
            job.end("error", (str(error) if expected else f"{type(error).__name__}: {error}").encode(errors="replace"))
        finally:
            job.remove(attempts)

    @cached_property
    def _engine(self) -> Engine:
        return warm_engine(self.settings, self.profile)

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

        harness = Harness(job.plan, items, read, self._attacker, self._engine, secret, tick)
        job.reset_pace()
        return harness

    def _finish(self, job: Job, harness: Harness) -> None:
        reporter = Reporter(harness, job.result, job.attacked)
        report = reporter.report(job.id, job.record.created)
        job.write("report.json", report.model_dump_json().encode())
        job.write("report.csv", results_csv(report))
        job.write("report.html", render(report, reporter.gallery(), self.profile.labels).encode())
        job.end("summary.json", report.model_dump_json(include=set(Summary.model_fields)).encode())
        log.info("Evaluation %s is finished", job.id)
