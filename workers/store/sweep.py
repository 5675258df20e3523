"""Deletes expired datasets with their evaluations, and what interrupted imports left behind."""

import logging
import time
from contextlib import suppress

from pixrinse.models.errors import CallerError, ServiceError
from pixrinse.workers.store.datasets import EXPIRING, IMPORTING
from pixrinse.workers.store.evaluations import Evaluations
from pixrinse.workers.store.files import Store

log = logging.getLogger(__name__)


class Sweeper:
    """Any number of gateways may sweep one store at once."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._evaluations = Evaluations(store)
        self._whole: set[str] = set()  # Datasets that were seen complete, and need no second look.

    def sweep(self) -> None:
        try:
            self._expire()
            self._remove_abandoned()
        except ServiceError:  # The store has logged it, and the next sweep tries again.
            pass
        except Exception:
            log.exception("Could not sweep the store")

    def _expire(self) -> None:
        due = {mark: dataset_id for mark, dataset_id, past in self._marks(EXPIRING) if past}
        if not due:
            return
        for dataset_id in due.values():  # First, so that no new evaluation can start from it.
            self._store.remove(f"datasets/{dataset_id}/dataset.json")
            self._store.remove(f"datasets/{dataset_id}")
        deleted = set()
        for job in self._evaluations.all():
            with suppress(CallerError):  # Its record is damaged, or another gateway has just deleted it.
                if job.record.spec.dataset in due.values():
                    deleted.add(job.record.spec.dataset)
                    job.end("cancelled")
                    job.delete()
        for mark, dataset_id in due.items():
            if dataset_id not in deleted:  # Otherwise it stays for one more sweep, in case of a late submission.
                self._store.remove(mark)

    def _remove_abandoned(self) -> None:
        """An import takes its lease before its first file, and writes its record before it gives the lease up."""
        folders = set(self._store.names("datasets"))
        self._whole &= folders
        leases = self._marks(IMPORTING)
        leased = {dataset_id for _, dataset_id, past in leases if not past}
        for dataset_id in folders - self._whole - leased:
            if self._store.exists(f"datasets/{dataset_id}/dataset.json"):
                self._whole.add(dataset_id)
            else:
                log.info("Removing the unfinished dataset %s", dataset_id)
                self._store.remove(f"datasets/{dataset_id}")
        for mark, _, past in leases:
            if past:
                self._store.remove(mark)

    def _marks(self, folder: str) -> list[tuple[str, str, bool]]:
        """Each mark's path, its dataset, and whether its deadline is past."""
        marks = []
        for name in self._store.names(folder):
            dataset_id, _, deadline = name.partition("_")
            if dataset_id and deadline.isdecimal():
                marks.append((f"{folder}/{name}", dataset_id, int(deadline) <= time.time()))
        return marks
