"""How much time and memory an image may take, and how a process holds itself to that.

An allowance follows the size that the header states, so a file that understates its cost soon runs out.
"""

import faulthandler
import mmap
import signal
import sys
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from pixrinse.models.decoding.formats import format_of

MB = 2**20

# Each is several times what a sound file takes on one core, so that a slow machine still reads it.
BASE_SECONDS = 0.75
SECONDS_PER_FILE_MB = 0.2
SECONDS_PER_MEGAPIXEL = {"JPEG": 0.04, "MPO": 0.04, "HEIF": 0.4, "AVIF": 0.4}
OTHER_SECONDS_PER_MEGAPIXEL = 0.15
MAX_SECONDS = 60
WAITING_FACTOR = 30  # The limit is on processor time. One on the clock, this much longer, ends a codec that hangs.

BASE_BYTES = 64 * MB
BYTES_PER_FILE_BYTE = 4  # Codecs copy the file, and unpack its metadata.
BYTES_PER_PIXEL = 24  # The codec's planes, Pillow's copy of them, and conversions.
MAX_BYTES = 1500 * MB
CODEC_THREADS = 4
THREAD_STACKS = 2 * CODEC_THREADS + 2  # Each thread's stack counts against the limit, though little of it is used.

LARGE_PIXELS = 16_000_000
LARGE_BASELINE_JPEG_PIXELS = 64_000_000  # It is decoded at a reduced size. A progressive one is held whole.
LARGE_FILE_BYTES = 32 * MB


class Allowance(NamedTuple):
    seconds: float
    memory: int


def header_allowance(data: bytes) -> Allowance:
    """For opening the file."""
    seconds = BASE_SECONDS + SECONDS_PER_FILE_MB * len(data) / MB
    if format_of(data) == "WEBP":  # Its codec reserves room for the pixels on opening, and fills it later.
        return Allowance(seconds, MAX_BYTES)
    return Allowance(seconds, BASE_BYTES + BYTES_PER_FILE_BYTE * len(data))


def pixel_allowance(image: Image.Image, data: bytes) -> Allowance:
    """For decoding the opened image."""
    pixels = image.width * image.height
    rate = SECONDS_PER_MEGAPIXEL.get(image.format or "", OTHER_SECONDS_PER_MEGAPIXEL)
    seconds = header_allowance(data).seconds + rate * pixels / 1e6
    memory = BASE_BYTES + BYTES_PER_FILE_BYTE * len(data) + BYTES_PER_PIXEL * pixels
    return Allowance(min(seconds, MAX_SECONDS), min(memory, MAX_BYTES))


def is_large(image: Image.Image, data: bytes) -> bool:
    """Whether it needs so much memory that only one such image should be decoded at a time."""
    is_baseline_jpeg = image.format in ("JPEG", "MPO") and not image.info.get("progressive")
    most_pixels = LARGE_BASELINE_JPEG_PIXELS if is_baseline_jpeg else LARGE_PIXELS
    return image.width * image.height > most_pixels or len(data) > LARGE_FILE_BYTES


def limit_time(seconds: float) -> None:
    """Ends this process after that much processor time, even inside a codec. 0 lifts the limit."""
    if sys.platform != "win32":
        signal.setitimer(signal.ITIMER_PROF, seconds)
        signal.setitimer(signal.ITIMER_REAL, seconds * WAITING_FACTOR)
    elif seconds:
        faulthandler.dump_traceback_later(seconds * 4, exit=True, file=2)
    else:
        faulthandler.cancel_dump_traceback_later()


class ProcessMemory:
    """This process's memory. Only Linux can limit it."""

    def __init__(self) -> None:
        self._usage = Path("/proc/self/statm").open("rb", buffering=0) if sys.platform == "linux" else None  # noqa: SIM115
        self._mapped, self._resident_at_start = self._measure()

    def limit(self, allowance: int | None) -> None:
        """Makes allocations fail past that much more than the process held when it was last idle."""
        if sys.platform == "linux":
            import resource

            _, ceiling = resource.getrlimit(resource.RLIMIT_AS)
            limit = ceiling
            if allowance is not None:
                stack = max(resource.getrlimit(resource.RLIMIT_STACK)[0], 8 * MB)
                limit = self._mapped + allowance + THREAD_STACKS * stack
                if ceiling != resource.RLIM_INFINITY:
                    limit = min(limit, ceiling)
            resource.setrlimit(resource.RLIMIT_AS, (limit, ceiling))

    def growth(self) -> int:
        """How much more the process holds than at its start. Call it when idle."""
        self._mapped, resident = self._measure()
        return resident - self._resident_at_start

    def _measure(self) -> tuple[int, int]:
        if not self._usage:
            return 0, 0
        self._usage.seek(0)
        mapped, resident = self._usage.read(256).split()[:2]
        return int(mapped) * mmap.PAGESIZE, int(resident) * mmap.PAGESIZE
