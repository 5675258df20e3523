"""Gives freed memory back to the system."""

import ctypes
import gc
import platform


def release_free_memory() -> None:
    """glibc keeps freed blocks that lie between live ones. After a network is loaded, they are over 100 MB."""
    gc.collect()  # A traced network has cycles.
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
