"""OpenVINO on a CPU: one stream a core, each running one image at a time.

One image already keeps a core's vector units busy, and an answer then cannot depend on its batch-mates.
"""

import json
import threading
from pathlib import Path
from typing import Any

import numpy as np

from pixrinse.models.engines.base import Engine, Traits
from pixrinse.models.engines.cache import INDEX, exported
from pixrinse.models.engines.runtime import openvino
from pixrinse.models.images import Pixels
from pixrinse.models.noise import Floats
from pixrinse.models.profile import Profile


class Graph:
    def __init__(self, path: Path, bf16: bool, streams: int) -> None:
        options = {
            "NUM_STREAMS": streams,
            "INFERENCE_NUM_THREADS": streams,
            "INFERENCE_PRECISION_HINT": "bf16" if bf16 else "f32",
            "ENABLE_CPU_PINNING": False,  # The gateway's threads, and other workers, share these cores.
        }
        self._compiled = openvino.Core().compile_model(path, "CPU", options)
        self._thread = threading.local()

    def __call__(self, *batches: Any) -> Floats:
        if not hasattr(self._thread, "request"):
            self._thread.request = self._compiled.create_infer_request()
        rows = ([value[None] for value in row] for row in zip(*batches, strict=True))
        return np.concatenate([self._thread.request.infer(row, share_inputs=True)[0] for row in rows])


class TunedEngine(Engine):
    def __init__(self, profile: Profile, cache: Path, precision: str, threads: int) -> None:
        self.name = f"openvino {precision}"
        self.streams = threads
        self.batch_size = 4  # Saves trips to the queue, yet leaves work for the other streams.
        folder = exported(profile, cache, quantise=precision == "int8")
        index = json.loads((folder / INDEX).read_text())
        self.traits = {name: Traits(tuple(entry["noise_shape"]), entry["mirror"]) for name, entry in index.items()}
        self._graphs = {
            (name, stage): Graph(folder / entry[stage], precision == "bf16" and entry["tuned"], threads)
            for name, entry in index.items()
            for stage in ("purifier", "classifier")
        }

    def _purify(self, purifier: str, pixels: Pixels, noise: Floats) -> Floats:
        return self._graphs[purifier, "purifier"](pixels, noise)

    def _classify(self, purifier: str, images: Floats) -> Floats:
        return self._graphs[purifier, "classifier"](images)

    def _array(self, values: Floats) -> Floats:
        return values
