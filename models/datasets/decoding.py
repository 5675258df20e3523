"""The second pass over a dataset: decodes its images into one file, and copies their files into another."""

import zlib
from collections import deque
from collections.abc import Collection, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import IO, NamedTuple

from pixrinse.models.datasets.contents import Contents
from pixrinse.models.datasets.sources import naming_damage
from pixrinse.models.errors import CallerError
from pixrinse.models.geometry import Geometry
from pixrinse.models.images import Pixels, decode_bounded
from pixrinse.models.system.hardware import cores

MAX_THREADS = 8
MAX_WAITING_BYTES = 32 * 2**20


class OriginalFile(NamedTuple):
    """Where an image's file lies in the file of originals."""

    start: int
    size: int
    checksum: int


class Stored(NamedTuple):
    row: int  # Its place in the file of pixels.
    checksum: int  # Of its pixels.
    original: OriginalFile | None


@dataclass
class Decoded:
    images: dict[str, Stored] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)


def decode_images(
    contents: Contents,
    names: Collection[str],
    geometry: Geometry,
    pixels: IO[bytes],
    originals: IO[bytes] | None = None,
) -> Decoded:
    """Writes each image as it is decoded, so memory holds only a few."""
    decoded = Decoded()
    for name, data, outcome in _decoding(contents, names, geometry, decoded.skipped):
        try:
            image = outcome.result().data
        except CallerError as error:
            decoded.skipped[name] = str(error)
            continue
        pixels.write(image)
        original = OriginalFile(originals.tell(), originals.write(data), zlib.crc32(data)) if originals else None
        decoded.images[name] = Stored(len(decoded.images), zlib.crc32(image), original)
    return decoded


def _decoding(
    contents: Contents, names: Collection[str], geometry: Geometry, skipped: dict[str, str]
) -> Iterator[tuple[str, bytes, Future[Pixels]]]:
    """In order, while the next few are read and decoded."""
    waiting: deque[tuple[str, bytes, Future[Pixels]]] = deque()
    threads = min(cores(), MAX_THREADS)
    with ThreadPoolExecutor(threads, "import") as pool, naming_damage():
        for member in contents.members(names):
            try:
                data = member.read()
            except CallerError as error:
                skipped[member.name] = str(error)
                continue
            waiting.append((member.name, data, pool.submit(decode_bounded, data, geometry)))
            while len(waiting) > 4 * threads or sum(len(entry[1]) for entry in waiting) > MAX_WAITING_BYTES:
                yield waiting.popleft()
        yield from waiting
