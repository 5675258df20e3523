"""What long-running processes share: background chores, stopping, and showing that they are alive."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pixrinse.models.errors import SetupError


@contextmanager
def repeating(step: Callable[[], object], seconds: float) -> Iterator[None]:
    """Calls `step` in a thread, after each pause of `seconds`, until the block ends."""
    done = threading.Event()

    def repeat() -> None:
        while not done.wait(seconds):
            step()

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def on_stop_signal(stop: Callable[[], object]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop())


class Pulse:
    """A file that a worker's own loop touches, so that a probe can tell a hung worker from a working one."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._touched = 0.0
        if path:
            try:  # One that an earlier run left would pass this worker as ready while it loads.
                path.touch()
                path.unlink()
            except OSError as error:
                raise SetupError("bad_setting", f"Cannot write PIXRINSE_PULSE_FILE: {error}") from error

    def __call__(self, healthy: bool = True) -> None:
        """Touches the file, at most once a second. A worker that cannot work removes it instead."""
        now = time.monotonic()
        if not self._path or now < self._touched + 1:
            return
        self._touched = now
        with suppress(OSError):  # The probe will say so.
            if healthy:
                self._path.touch()
            else:
                self._path.unlink()
