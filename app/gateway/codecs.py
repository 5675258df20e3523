"""Threads for decoding and encoding, arranged so that their memory has a bound."""

import asyncio
import io
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from PIL import Image

from pixrinse.models.images import FORMATS
from pixrinse.models.system.hardware import cores

Result = TypeVar("Result")

LARGE_PIXELS = 16_000_000
MAX_THREADS = 8


class Codecs:
    """A small file can hold a gigabyte of pixels. Large images wait for one thread, and hold up no others."""

    def __init__(self) -> None:
        self._usual = ThreadPoolExecutor(min(cores() + 1, MAX_THREADS), "codec")
        self._large = ThreadPoolExecutor(1, "large-codec")

    async def run(self, function: Callable[..., Result], *arguments: Any) -> Result:
        return await asyncio.get_running_loop().run_in_executor(self._usual, function, *arguments)

    async def decode(self, function: Callable[[bytes], Result], data: bytes) -> Result:
        if (result := await self.run(lambda: None if is_large(data) else function(data))) is not None:
            return result
        return await asyncio.get_running_loop().run_in_executor(self._large, function, data)


def is_large(data: bytes) -> bool:
    try:
        with Image.open(io.BytesIO(data), formats=FORMATS) as image:
            # A baseline JPEG is decoded at a reduced size. A progressive one needs all its coefficients at once.
            reduced = image.format in ("JPEG", "MPO") and not image.info.get("progressive")
            return image.width * image.height > LARGE_PIXELS * (4 if reduced else 1)
    except Exception:  # The decoder names the fault.
        return False
