"""Embedded mode's job worker: a child process that lives only while there is work, then gives its memory back."""

import logging
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from pixrinse.workers.jobs.evaluations import Evaluations
from pixrinse.workers.jobs.priority import yield_to_serving
from pixrinse.workers.logs import configure_logging
from pixrinse.workers.secrets import noise_secret
from pixrinse.workers.settings import read_settings

log = logging.getLogger(__name__)


@contextmanager
def supervising(evaluations: Evaluations) -> Iterator[None]:
    """Keeps a child running while any job is pending, those of an earlier start included."""
    stop = threading.Event()

    def supervise() -> None:
        child = None
        while not stop.wait(0.5):
            try:
                if (child is None or child.poll() is not None) and evaluations.pending():
                    child = subprocess.Popen([sys.executable, "-P", "-m", __name__, str(os.getpid())])
            except Exception:
                log.exception("Could not start the pending evaluations")
                stop.wait(10)
        if child:
            child.terminate()

    thread = threading.Thread(target=supervise, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def main(parent: int) -> None:
    configure_logging()
    yield_to_serving()
    from pixrinse.workers.jobs.runner import Runner  # Torch's threads must start after the priority has dropped.

    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    settings = read_settings()
    evaluations, secret = Evaluations(settings.store()), noise_secret(settings)
    runner = Runner(settings, evaluations, lambda: stop.is_set() or os.getppid() != parent)
    while not runner.stopping() and (jobs := evaluations.pending()):
        for job in jobs:  # In turn, so that a small job need not wait for a large one.
            runner.run(job, job.missing()[0], secret)


if __name__ == "__main__":
    main(int(sys.argv[1]))
