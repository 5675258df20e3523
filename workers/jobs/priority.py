"""Gives evaluations a share of a busy processor, and the larger share to serving."""

import os
import sys
from contextlib import suppress
from pathlib import Path

# Linux weighs a thread at this niceness 335, against 1024 for an ordinary one: a quarter of a core that both want.
NICENESS = 5


def yield_to_serving() -> None:
    """Lowers this process's priority. Not on Windows, where a lower priority gets next to nothing of a busy core."""
    if sys.platform == "win32":
        return
    # On Linux a priority belongs to a thread, and libraries have started some already.
    threads = [int(task.name) for task in Path("/proc/self/task").glob("*")] or [os.getpid()]
    niceness = os.getpriority(os.PRIO_PROCESS, 0) + NICENESS
    for thread in threads:
        with suppress(OSError):  # Some sandboxes forbid it.
            os.setpriority(os.PRIO_PROCESS, thread, niceness)
