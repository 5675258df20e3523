"""OpenVINO on a CPU: one stream a core, each running one image at a time.

One image already keeps a core's vector units busy, and an answer then cannot depend on its batch-mates.
"""

import copy
import logging
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from pixrinse.models.engines.base import Engine, Sample, Traits
from pixrinse.models.engines.lazy import Lazy
from pixrinse.models.engines.noise import Floats
from pixrinse.models.engines.openvino.cache import exported, is_intact, read_index
from pixrinse.models.engines.openvino.runtime import openvino
from pixrinse.models.errors import ServiceError
from pixrinse.models.images import Pixels
from pixrinse.models.looks import purifier_of
from pixrinse.models.profile import Profile

log = logging.getLogger(__name__)

WIDEST = 4  # More cores than this gain little on one image.


class Graph:
    def __init__(self, model: Any, bf16: bool, streams: int, width: int = 1) -> None:
        options = {
            "NUM_STREAMS": streams,
            "INFERENCE_NUM_THREADS": streams * width,
            "INFERENCE_PRECISION_HINT": "bf16" if bf16 else "f32",
            "ENABLE_CPU_PINNING": False,  # The gateway's threads, and other workers, share these cores.
            "ENABLE_HYPER_THREADING": True,
        }
        self._compiled = openvino.Core().compile_model(model, "CPU", options)
        self._thread = threading.local()

    def __call__(self, *batches: Any) -> Floats:
        if not hasattr(self._thread, "request"):
            self._thread.request = self._compiled.create_infer_request()
        rows = ([value[None] for value in row] for row in zip(*batches, strict=True))
        return np.concatenate([self._thread.request.infer(row, share_inputs=True)[0] for row in rows])


@dataclass(frozen=True)
class LoadedLook:
    traits: Traits
    purifier: Callable[[Pixels, Floats, Floats], Floats]
    classifier: Graph


class OpenVinoEngine(Engine):
    def __init__(self, profile: Profile, cache: Path, precision: str, threads: int, widen: bool = True) -> None:
        """With `widen`, an image that has the engine to itself gets several cores. That takes more memory."""
        self.name = f"openvino {precision}"
        self.streams = threads
        self.batch_size = 4  # Saves trips to the queue, yet leaves work for the other streams.
        super().__init__(profile)
        self._bf16 = precision == "bf16"
        self._export = partial(exported, profile, cache, quantise=precision == "int8")
        self._folder = self._export()
        self._index = read_index(self._folder)
        self._models = Lazy(self._read)
        self._stages = self._lazily(threads, width=1)
        self._calls: set[int] = set()  # The threads that are in `classify`.
        self._wide = copy.copy(self)
        self._wide._stages = self._lazily(1, width=min(threads, WIDEST))
        self._widens = Lazy(lambda name: widen and self._can_widen(name))

    def traits(self, purifier: str) -> Traits:
        return self._stages[purifier].traits

    def describe(self, purifier: str) -> str:
        entry = self._index[purifier]
        return self.name if entry["tuned"] and not entry["int8_refused"] else "openvino fp32"

    def classify(self, purifier: str, samples: Sequence[Sample]) -> Floats:
        thread = threading.get_ident()
        self._calls.add(thread)
        try:
            wide = len(samples) == len(self._calls) == 1 and self._widens[purifier]
            return Engine.classify(self._wide if wide else self, purifier, samples)
        finally:
            self._calls.discard(thread)

    def _purify(self, purifier: str, pixels: Pixels, noise: Floats, strength: Floats) -> Floats:
        return self._stages[purifier].purifier(pixels, noise, strength)

    def _classify(self, purifier: str, images: Floats) -> Floats:
        return self._stages[purifier].classifier(images)

    def _can_widen(self, name: str) -> bool:
        """Only the default, as it takes a second copy of the weights; and only if sharing the work changes no bit."""
        manifest = self._profile.manifest
        if self.streams == 1 or name != manifest.default_purifier or "purifier" not in self._index[name]:
            return False
        pixels = np.random.default_rng(0).integers(256, size=(manifest.input.size,) * 2 + (3,), dtype=np.uint8)
        samples = [Sample(pixels, 0)]
        looks = [look for look in self._index if purifier_of(look) == name]
        return all(np.array_equal(self.look(look, samples), self._wide.look(look, samples)) for look in looks)

    def _lazily(self, streams: int, width: int) -> Lazy[LoadedLook]:
        graphs = Lazy(partial(self._compile, streams=streams, width=width))
        return Lazy(partial(self._load, graphs=graphs))

    def _read(self, file: str) -> Any:
        if not is_intact(self._folder, Path(file).stem):  # It may be days since the start checked it.
            self._export()
        core = openvino.Core()
        core.set_property({"ENABLE_MMAP": False})  # Damage to the file must not reach a running worker.
        return core.read_model(self._folder / file)

    def _compile(self, file: str, streams: int, width: int) -> Graph:
        """Purifiers never run in bfloat16, which would round their spectra, and the image before its noise."""
        tuned = any(entry["tuned"] and entry["classifier"] == file for entry in self._index.values())
        return Graph(self._models[file], self._bf16 and tuned, streams, width)

    def _load(self, name: str, graphs: Lazy[Graph]) -> LoadedLook:
        entry = self._index[name]
        classifier = graphs[entry["classifier"]]
        if entry["int8_refused"]:
            log.info(
                "The classifier behind %s runs in float32, as int8 would be no quicker here, or too inexact.", name
            )
        if "purifier" not in entry:
            return LoadedLook(*self._in_torch(name), classifier)
        graph = graphs[entry["purifier"]]
        return LoadedLook(
            Traits(tuple(entry["noise_shape"]), entry["mirror"], margin=entry["margin"]),
            lambda pixels, noise, strength: graph(pixels, noise, strength * entry["scale"]),
            classifier,
        )

    def _in_torch(self, name: str) -> tuple[Traits, Callable[[Pixels, Floats, Floats], Floats]]:
        """A purifier with no export. Torch itself loads at the first call for one."""
        if not find_spec("torch"):
            raise ServiceError("purifier_not_loaded", f"'{name}' runs in torch, which this worker's install lacks.")
        from pixrinse.models.engines.eager import EagerPurifier
        from pixrinse.models.tensors import limit_threads

        limit_threads()
        eager = EagerPurifier(self._profile, name)
        return eager.traits, eager
