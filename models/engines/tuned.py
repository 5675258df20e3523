"""OpenVINO on a CPU: one stream a core, each running one image at a time.

One image already keeps a core's vector units busy, and an answer then cannot depend on its batch-mates.
"""

import json
import threading
from collections.abc import Callable
from dataclasses import dataclass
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


@dataclass(frozen=True)
class Stages:
    traits: Traits
    purifier: Callable[[Pixels, Floats, Floats], Floats]
    classifier: Graph


class TunedEngine(Engine):
    def __init__(self, profile: Profile, cache: Path, precision: str, threads: int) -> None:
        self.name = f"openvino {precision}"
        self.streams = threads
        self.batch_size = 4  # Saves trips to the queue, yet leaves work for the other streams.
        self._profile = profile
        self._loading = threading.Lock()
        self._loaded = {}
        folder = exported(profile, cache, quantise=precision == "int8")
        for name, entry in json.loads((folder / INDEX).read_text()).items():
            bf16 = precision == "bf16" and entry["tuned"]
            graphs = [Graph(folder / entry[stage], bf16, threads) for stage in ("purifier", "classifier")]
            self._loaded[name] = Stages(Traits(tuple(entry["noise_shape"]), entry["mirror"]), graphs[0], graphs[1])

    def traits(self, purifier: str) -> Traits:
        return self._stages(purifier).traits

    def _purify(self, purifier: str, pixels: Pixels, noise: Floats, strength: Floats) -> Floats:
        return self._stages(purifier).purifier(pixels, noise, strength)

    def _classify(self, purifier: str, images: Floats) -> Floats:
        return self._stages(purifier).classifier(images)

    def _array(self, values: Floats) -> Floats:
        return values

    def _stages(self, name: str) -> Stages:
        if name not in self._loaded:
            with self._loading:
                self._loaded[name] = self._in_torch(name)
        return self._loaded[name]

    def _in_torch(self, name: str) -> Stages:
        """A purifier with no export, in front of the exact classifier. Torch loads at the first call for one."""
        from pixrinse.models.engines.eager import EagerPurifier
        from pixrinse.models.tensors import limit_threads

        limit_threads()
        eager = EagerPurifier(self._profile, name)

        def purify(pixels: Pixels, noise: Floats, strength: Floats) -> Floats:
            return eager(pixels, noise, strength).numpy()

        return Stages(eager.traits, purify, self._loaded["none"].classifier)
