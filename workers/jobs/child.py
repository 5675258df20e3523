"""Embedded mode's job worker: a child process that lives only while there is work, then gives its memory back."""

import logging
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec

from pixrinse.models.errors import PixrinseError
from pixrinse.models.system.children import child_command
from pixrinse.workers.jobs.bell import open_evaluations
from pixrinse.workers.jobs.priority import yield_to_serving
from pixrinse.workers.runtime.lifecycle import on_stop_signal, repeating
from pixrinse.workers.runtime.logs import configure_logging
from pixrinse.workers.runtime.secrets import noise_secret
from pixrinse.workers.runtime.settings import read_settings
from pixrinse.workers.store.evaluations import Evaluations, Job
from pixrinse.workers.store.files import StoreFull, StoreUnavailable

log = logging.getLogger(__name__)

RETRY_S = 5  # After a failure, so that a lasting one does not keep a core busy with restarts.
STOP_S = 5  # How long the child gets to give up its shard.
TURN_S = 1  # How long a job runs before the next, so that a small job need not wait for a large one.


@contextmanager
def supervising(evaluations: Evaluations) -> Iterator[None]:
    """Keeps a child running while any job is pending, those of an earlier start included."""
    child: subprocess.Popen[bytes] | None = None
    not_before = 0.0

    def supervise() -> None:
        nonlocal child, not_before
        if child and child.poll() is not None:
            not_before = time.monotonic() + (RETRY_S if child.returncode else 0)
            child = None
        try:
            if not child and time.monotonic() >= not_before and evaluations.runnable():
                child = subprocess.Popen(child_command(__name__))
        except Exception as error:
            log.error("Could not start the evaluations: %s", error, exc_info=not isinstance(error, PixrinseError))
            not_before = time.monotonic() + RETRY_S

    try:
        with repeating(supervise, 0.5):
            yield
    finally:
        if child:
            child.terminate()
            with suppress(subprocess.TimeoutExpired):  # It ends with this process in any case.
                child.wait(STOP_S)


def main() -> None:
    settings = read_settings()
    configure_logging(settings.log_format, settings.log_requests)
    evaluations = open_evaluations(settings, settings.load_profile())
    if not find_spec("torch"):
        for job in evaluations.runnable():
            job.end("error", b"Evaluations need torch, which this install lacks. Run `pip install .` in a clone.")
        return
    yield_to_serving()
    from pixrinse.workers.jobs.runner import Runner  # Torch's threads must start after the priority has dropped.

    stop = threading.Event()
    on_stop_signal(stop.set)
    runner, secret = Runner(settings, evaluations, stop.is_set), noise_secret(settings)

    def take_turn(job: Job) -> None:
        until = time.monotonic() + TURN_S
        for shard in job.missing():
            runner.run(job, shard, secret)
            if stop.is_set() or time.monotonic() > until:
                return

    while not stop.is_set():
        try:
            jobs = evaluations.runnable()
            if not jobs:
                return
            for job in jobs:
                take_turn(job)
        except StoreFull, StoreUnavailable:  # The store has logged it.
            stop.wait(RETRY_S)


if __name__ == "__main__":
    main()
