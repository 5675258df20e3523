"""The sizes in which work goes to a GPU."""

import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Executor

import numpy as np
import torch

from pixrinse.models.engines.base import Sample
from pixrinse.models.engines.noise import Floats
from pixrinse.models.errors import ServiceError
from pixrinse.models.images import Pixels

log = logging.getLogger(__name__)

BUCKETS = (1, 2, 4, 8, 16, 32, 48, 64, 96, 128)  # A graph has one batch size, so a batch is padded to the next.
SHARE = 16  # Images that one thread copies.
SHORTAGE_S = 60  # Memory may come back, as when an attack ends, so a lowered limit lapses.


def bucket(count: int) -> int:
    return next(size for size in BUCKETS if size >= count)


def gather(images: Sequence[Pixels], out: Pixels, helpers: Executor) -> None:
    """One thread would take half as long to copy a large batch as the GPU takes to classify it."""

    def copy(start: int) -> None:
        np.stack(images[start : start + SHARE], out=out[start : start + SHARE])

    others = helpers.map(copy, range(SHARE, len(images), SHARE))
    copy(0)
    list(others)


class Splitter:
    """Runs samples in batches that fit in memory, and learns their size from the failures."""

    def __init__(self) -> None:
        self._limit = BUCKETS[-1]
        self._lapses = 0.0

    def __call__(self, run: Callable[[Sequence[Sample]], Floats], samples: Sequence[Sample]) -> Floats:
        outputs = []
        limit = self._limit if time.monotonic() < self._lapses else BUCKETS[-1]
        while samples:
            batch = samples[:limit]
            try:
                outputs.append(run(batch))
                samples = samples[len(batch) :]
            except torch.OutOfMemoryError:
                if len(batch) == 1:
                    raise ServiceError("inference_failed", "The GPU has too little free memory.") from None
                self._limit = limit = max(size for size in BUCKETS if 2 * size <= bucket(len(batch)))
                self._lapses = time.monotonic() + SHORTAGE_S
                log.warning("Out of GPU memory at %d images. Batches are now of %d.", len(batch), limit)
        return np.concatenate(outputs)
