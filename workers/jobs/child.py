"""Embedded mode's job worker: a child process that lives only while there is work, then gives its memory back."""

import logging
import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from pixrinse.models.errors import PixrinseError
from pixrinse.workers.jobs.priority import yield_to_serving
from pixrinse.workers.runtime.lifecycle import on_stop_signal, repeating
from pixrinse.workers.runtime.logs import configure_logging
from pixrinse.workers.runtime.secrets import noise_secret
from pixrinse.workers.runtime.settings import read_settings
from pixrinse.workers.store.evaluations import Evaluations
from pixrinse.workers.store.files import StoreFull, StoreUnavailable

log = logging.getLogger(__name__)

RETRY_S = 5  # After a failure, so that a lasting one does not keep a core busy with restarts.


@contextmanager
def supervising(evaluations: Evaluations) -> Iterator[None]:
    """Keeps a child running while any job is pending, those of an earlier start included."""
    child: subprocess.Popen[bytes] | None = None
    not_before = 0.0

    def supervise() -> None:
        nonlocal child, not_before
        if child and (status := child.poll()) is not None:
            child, not_before = None, time.monotonic() + (RETRY_S if status else 0)
        try:
            if not child and time.monotonic() >= not_before and evaluations.pending():
                child = subprocess.Popen([sys.executable, "-P", "-m", __name__, str(os.getpid())])
        except Exception as error:
            log.error("Could not start the evaluations: %s", error, exc_info=not isinstance(error, PixrinseError))
            not_before = time.monotonic() + RETRY_S

    try:
        with repeating(supervise, 0.5):
            yield
    finally:
        if child:
            child.terminate()


def main(parent: int) -> None:
    settings = read_settings()
    configure_logging(settings.log_format, settings.log_requests)
    yield_to_serving()
    from pixrinse.workers.jobs.runner import Runner  # Torch's threads must start after the priority has dropped.

    stop = threading.Event()
    on_stop_signal(stop.set)
    evaluations, secret = Evaluations(settings.store()), noise_secret(settings)
    runner = Runner(settings, evaluations, lambda: stop.is_set() or os.getppid() != parent)
    while not runner.stopping():
        try:
            if not (jobs := evaluations.pending()):
                return
            for job in jobs:  # In turn, so that a small job need not wait for a large one.
                runner.run(job, job.missing()[0], secret)
        except (StoreFull, StoreUnavailable):  # The store has logged it.
            stop.wait(RETRY_S)


if __name__ == "__main__":
    main(int(sys.argv[1]))
