"""A progress bar for an evaluation."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

from pixrinse.models.errors import ServiceError
from pixrinse.workers.jobs.evaluations import Progress


@contextmanager
def following(show: bool = True) -> Iterator[Callable[[Progress], bool]]:
    """Gives a function to call with each update. It says whether the job has finished, and raises if it never will."""
    with tqdm(total=1.0, bar_format="{percentage:3.0f}%|{bar}| {elapsed} {desc}", disable=not show) as bar:

        def finished(update: Progress) -> bool:
            moved = round(bar.n, 2) != round(update.progress, 2)
            bar.n = update.progress
            left = f", {tqdm.format_interval(update.eta_seconds)} left" if update.eta_seconds else ""
            bar.set_description_str(update.status + left, refresh=moved or sys.stderr.isatty())  # Spare a log file.
            if update.status in ("failed", "cancelled"):
                raise ServiceError("job_failed", update.error or "The evaluation was cancelled.")
            return update.status == "finished"

        yield finished
