"""Remembers the images that each caller has sent, as signatures too coarse to show them.

A signature is the mean colour of each block of an 8x8 grid. A change of up to epsilon in each pixel cannot move a mean
by more than epsilon, so an attack's variants of one image keep nearly the same signature, however they are dithered.
"""

import time
from collections import OrderedDict
from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from pixrinse.models.images import Pixels

GRID = 8
LENGTH = 3 * GRID**2

# The root-mean-square difference, in levels of 255, up to which two signatures match. Two variants of an image, each
# within 8 levels of it, differ by at most 16, and rounding adds one. Unrelated photos seldom come within 20.
TOLERANCE = 17

LIFETIME_S = 3600
PER_CALLER = 2048
IN_ALL = 32_768


def signature_of(pixels: Pixels) -> bytes:
    return Image.fromarray(pixels).resize((GRID, GRID), Image.Resampling.BOX).tobytes()


@dataclass
class Original:
    """The first image of its kind that a caller sent."""

    seed: int
    expires: float  # On `time.monotonic`.
    labels: dict[str, int] = field(default_factory=dict)  # For each purifier, the class of its first near-duplicate.


class History:
    """One caller's latest originals, the oldest first."""

    def __init__(self) -> None:
        self.originals: list[Original] = []
        self._rows = np.empty((0, LENGTH), np.float32)
        self._squares = np.empty(0, np.float32)
        self._start = 0  # The row of the oldest original.

    def find(self, signature: bytes) -> Original | None:
        """The oldest match, so that an image keeps its original when later ones come nearer."""
        vector = _vector(signature)
        used = slice(self._start, self._start + len(self.originals))
        distances = self._squares[used] - 2 * np.einsum("ij,j->i", self._rows[used], vector) + vector @ vector
        matches = np.flatnonzero(distances <= LENGTH * TOLERANCE**2)
        return self.originals[matches[0]] if len(matches) else None

    def add(self, signature: bytes, original: Original) -> None:
        if self._start + len(self.originals) == len(self._rows):
            self._make_room()
        row = self._start + len(self.originals)
        self._rows[row] = vector = _vector(signature)
        self._squares[row] = vector @ vector
        self.originals.append(original)

    def drop_oldest(self) -> None:
        del self.originals[0]
        self._start += 1

    def _make_room(self) -> None:
        spare = len(self.originals) // 4 + 1
        self._rows = np.concatenate([self._rows[self._start :], np.empty((spare, LENGTH), np.float32)])
        self._squares = np.concatenate([self._squares[self._start :], np.empty(spare, np.float32)])
        self._start = 0


class Memory:
    """Every caller's history. A caller who sends many images pushes out only their own."""

    def __init__(self) -> None:
        self._histories: OrderedDict[str, History] = OrderedDict()  # The caller who has been quiet longest is first.
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def find(self, caller: str, signature: bytes) -> Original | None:
        self._expire(caller)
        if caller not in self._histories:
            return None
        self._histories.move_to_end(caller)
        return self._histories[caller].find(signature)

    def add(self, caller: str, signature: bytes, original: Original) -> None:
        history = self._histories.setdefault(caller, History())
        self._histories.move_to_end(caller)
        history.add(signature, original)
        self._count += 1
        if len(history.originals) > PER_CALLER:
            self._drop_oldest(caller)
        quietest = next(iter(self._histories))
        if self._count > IN_ALL:
            self._drop_oldest(quietest)
        self._expire(quietest)

    def _expire(self, caller: str) -> None:
        now = time.monotonic()
        while caller in self._histories and self._histories[caller].originals[0].expires <= now:
            self._drop_oldest(caller)

    def _drop_oldest(self, caller: str) -> None:
        history = self._histories[caller]
        history.drop_oldest()
        self._count -= 1
        if not history.originals:
            del self._histories[caller]


def _vector(signature: bytes) -> np.ndarray[tuple[int], np.dtype[np.float32]]:
    """Centred on mid-grey, which keeps the sums of squares exact in float32."""
    return np.frombuffer(signature, np.uint8).astype(np.float32) - np.float32(128)
