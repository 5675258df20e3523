"""Gives freed memory back to the system."""

import ctypes
import gc
import platform


def release_free_memory() -> None:
    """After a network is loaded, that is over 100 MB."""
    gc.collect()  # A traced network has cycles.
    trim_heap()


def trim_heap() -> None:
    """glibc keeps freed blocks that lie between live ones, until it is told to give them up."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
