"""Shows an evaluation's progress on standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from pixrinse.models.errors import ServiceError
from pixrinse.models.evaluation.records import Progress

BAR_WIDTH = 30


@contextmanager
def following(show: bool = True) -> Iterator[Callable[[Progress], bool]]:
    """Gives a function to call with each update. It says whether the job has finished, and raises if it never will."""
    shown_percent = None

    def finished(update: Progress) -> bool:
        nonlocal shown_percent
        percent = round(100 * update.progress)
        # A log file is spared the updates that do not move the bar.
        if show and (percent != shown_percent or sys.stderr.isatty()):
            print(f"\r{_line(update):<70}", end="", file=sys.stderr, flush=True)
            shown_percent = percent
        if update.status in ("failed", "cancelled"):
            raise ServiceError("job_failed", update.error or "The evaluation was cancelled.")
        return update.status == "finished"

    try:
        yield finished
    finally:
        if shown_percent is not None:
            print(file=sys.stderr)


def _line(update: Progress) -> str:
    bar = "#" * round(BAR_WIDTH * update.progress)
    left = f", {timedelta(seconds=round(update.eta_seconds))} left" if update.eta_seconds else ""
    return f"{update.progress:4.0%}|{bar:<{BAR_WIDTH}}| {update.status}{left}"
