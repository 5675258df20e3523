"""Evaluations get the processor time that serving leaves."""

import os
import sys
from contextlib import suppress
from pathlib import Path


def yield_to_serving() -> None:
    """On Linux a priority belongs to a thread, and libraries have started some already."""
    with suppress(OSError):  # Some sandboxes forbid it.
        if sys.platform == "linux":
            for thread in Path("/proc/self/task").iterdir():
                os.sched_setscheduler(int(thread.name), os.SCHED_IDLE, os.sched_param(0))
        elif sys.platform != "win32":
            os.nice(19)
