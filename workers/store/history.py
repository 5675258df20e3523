"""The results of the latest evaluations, whose pace says how long the next will take."""

from collections.abc import Iterator
from contextlib import suppress

from pixrinse.models.errors import CallerError
from pixrinse.models.evaluation.plan import Plan
from pixrinse.models.evaluation.records import Row
from pixrinse.workers.store.evaluations import Evaluations

LOOKED_AT = 20


def recent_results(evaluations: Evaluations) -> Iterator[tuple[Plan, list[Row]]]:
    """Of those that finished under this profile, the newest first."""
    for name in reversed(evaluations.datasets.store.names("evaluations")[-LOOKED_AT:]):
        with suppress(CallerError):  # It is damaged, or being deleted.
            job = evaluations.get(name)
            if job.state == "finished" and not job.foreign:
                yield job.plan, job.progress().results
