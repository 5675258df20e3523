"""The evaluations in a store: submitting them, and finding those that wait for a worker."""

import time
from contextlib import suppress
from typing import Protocol

from pixrinse.models.errors import CallerError
from pixrinse.models.evaluation.plan import Plan
from pixrinse.models.evaluation.spec import EvaluationSpec
from pixrinse.models.evaluation.suite import resolve
from pixrinse.models.profile import Profile
from pixrinse.workers.store.datasets import Datasets
from pixrinse.workers.store.files import Store, StoreUnavailable
from pixrinse.workers.store.ids import new_id, now
from pixrinse.workers.store.job import RECORD, Job, Record, deployment_check

__all__ = ["Bell", "Evaluations", "Job"]

REMOTE_POLL_S = 30  # How long a lost ring delays a job.


class Bell(Protocol):
    """Tells idle job workers that there is a new job. A ring that is lost only delays the job."""

    def ring(self) -> None: ...

    def last_ring(self) -> object:
        """A value that changes with each ring."""


class Evaluations:
    def __init__(self, store: Store, profile: Profile | None = None, bell: Bell | None = None) -> None:
        """With a `profile`, jobs that were submitted under another are left for that one's workers."""
        self._store = store
        self._fingerprint = profile.fingerprint if profile else None
        self._bell = bell
        self._heard: object = None
        self._idle_until = 0.0
        self.datasets = Datasets(store)

    def plan(self, spec: EvaluationSpec, profile: Profile) -> Plan:
        """Checks a specification against the profile and its dataset, and fills in its defaults."""
        try:
            dataset = self.datasets.get(spec.dataset)
        except CallerError as error:
            if error.code != "not_found":
                raise
            raise CallerError("unknown_dataset", error.message) from error
        if (dataset.input, dataset.classes) != (profile.manifest.input, profile.classes_hash):
            raise CallerError(
                "unfit_dataset", "The dataset was read for other classes or another size. Upload it again."
            )
        plan = Plan(resolve(spec, profile, dataset), len(dataset.items))
        if plan.count < 2 and any(attack.attack.universal for attack in spec.attacks):
            raise CallerError("invalid_request", "A universal attack needs two images: one to fit, and one to score.")
        return plan

    def submit(self, spec: EvaluationSpec, profile: Profile, secret: str) -> Job:
        plan, evaluation_id = self.plan(spec, profile), new_id()
        record = Record(
            id=evaluation_id,
            created=now(),
            spec=plan.spec,
            available=plan.available,
            size=profile.manifest.input.size,
            deployment=deployment_check(evaluation_id, profile, secret),
            profile=profile.fingerprint,
        )
        pending, folder = f"pending/{evaluation_id}", f"evaluations/{evaluation_id}"
        with self._store.all_or_none(pending, folder):
            self._store.write(f"{folder}/{RECORD}", record.model_dump_json().encode())
            job = self.get(evaluation_id)
            job.enqueue()
        return job

    def get(self, evaluation_id: str) -> Job:
        return Job(self._store, evaluation_id, self._fingerprint, self._ring)

    def _ring(self) -> None:
        if self._bell:
            self._bell.ring()

    def all(self) -> list[Job]:
        jobs = []
        for name in self._store.names("evaluations"):
            with suppress(CallerError):  # It is being made or deleted.
                jobs.append(self.get(name))
        return jobs

    def pending(self) -> list[Job]:
        """The jobs of any profile that have not ended, oldest first.

        Each has a marker in a folder of their own, so finding them takes no longer as history grows.
        """
        jobs = []
        for name in self._store.names("pending"):
            job = None
            with suppress(CallerError):
                job = self.get(name)
            if job and job.active:
                jobs.append(job)
            else:
                with suppress(StoreUnavailable):  # The other jobs go on, even if the store refuses deletes.
                    self._store.remove(f"pending/{name}")
        return jobs

    def runnable(self) -> list[Job]:
        """The pending jobs of this profile. Once a remote store has none, it is not asked again until a ring."""
        heard = self._bell.last_ring() if self._bell else None
        if heard == self._heard and time.monotonic() < self._idle_until:
            return []
        jobs = [job for job in self.pending() if not job.foreign]
        self._heard = heard
        self._idle_until = time.monotonic() + REMOTE_POLL_S if self._bell and not jobs else 0
        return jobs

    def delete_dataset(self, dataset_id: str) -> None:
        for job in self.pending():
            if job.record.spec.dataset == dataset_id:
                raise CallerError("in_use", f"The evaluation {job.id} needs this dataset. Cancel it first.")
        self.datasets.delete(dataset_id)
