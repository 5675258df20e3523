"""Runs a Python module as a child process that ends when its parent does, even if the parent is killed."""

import os
import runpy
import sys
import threading
import time
from contextlib import suppress

import psutil

POLL_S = 0.25


def child_command(module: str, *arguments: str) -> list[str]:
    """The command line for `python -m module arguments`, tied to the life of this process."""
    # The child cannot ask for its parent: in a virtual environment on Windows, a launcher stands between the two.
    return [sys.executable, "-P", "-m", __name__, str(os.getpid()), module, *arguments]


def _exit_with(pid: int) -> None:
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(pid)
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(POLL_S)
    os._exit(1)


if __name__ == "__main__":
    _, parent_pid, *sys.argv = sys.argv
    threading.Thread(target=_exit_with, args=[int(parent_pid)], daemon=True).start()
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
