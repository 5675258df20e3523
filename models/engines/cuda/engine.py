"""Torch on a GPU: one CUDA graph from pixels and seeds to logits, in half precision."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch
from torch import Tensor

from pixrinse.models.engines.base import DeviceError, Engine, Sample, Traits
from pixrinse.models.engines.cuda.batches import BUCKETS, Splitter, bucket, gather
from pixrinse.models.engines.cuda.fusion import fuse_classifier, fuse_purifier
from pixrinse.models.engines.cuda.graphs import Graph, turn
from pixrinse.models.engines.cuda.philox import device_noise
from pixrinse.models.engines.eager import traits_of
from pixrinse.models.engines.lazy import Lazy
from pixrinse.models.engines.noise import Floats, seed_words
from pixrinse.models.errors import SetupError
from pixrinse.models.loading.classifiers import load_classifier
from pixrinse.models.looks import purifier_of
from pixrinse.models.networks.classifier import Classifier
from pixrinse.models.profile import Profile
from pixrinse.models.purifiers import load_look
from pixrinse.models.purifiers.base import Purifier
from pixrinse.models.tensors import best_device, to_images

DTYPES = {"fp16": torch.float16, "bf16": torch.bfloat16, "fp32": torch.float32}


@dataclass
class LoadedLook:
    """One look of a defence, on the GPU."""

    purifier: Purifier
    classifier: Classifier
    traits: Traits
    capturable: bool  # The others may wait for the host, which a graph cannot.
    graphs: dict[int, Graph] = field(default_factory=dict)
    split: Splitter = field(default_factory=Splitter)

    def purify(self, pixels: Tensor, seeds: Tensor, strength: Tensor) -> Tensor:
        return self.purifier.at_strength(to_images(pixels), device_noise(seeds, self.traits.noise_shape), strength)

    def classify(self, *inputs: Tensor) -> Tensor:
        images = self.purify(*inputs)
        # cuDNN's fused ReLU may turn NaN into zero, so a purifier's NaN is carried round the classifier.
        logits: Tensor = self.classifier(images) + 0 * images.sum((1, 2, 3))[:, None]
        return logits

    def replay(self, *inputs: Tensor) -> Tensor:
        size = len(inputs[0])
        if size not in self.graphs:
            self.graphs[size] = Graph(self.classify, inputs)
        return self.graphs[size](*inputs)


class CudaEngine(Engine):
    streams = 3  # While one batch computes, others are gathered, uploaded and answered.
    batch_size = BUCKETS[-1]

    def __init__(self, profile: Profile, precision: str = "fp16", threads: int | None = None) -> None:
        if precision == "bf16" and not torch.cuda.is_bf16_supported(including_emulation=False):
            raise SetupError("bad_setting", "This GPU has no bf16. Set PIXRINSE_PRECISION to fp16, or leave it out.")
        self.name = f"torch {precision} cuda"
        super().__init__(profile)
        self._dtype = DTYPES[precision]
        self._device = best_device(threads)
        self._uploads = torch.cuda.Stream()
        self._copiers = ThreadPoolExecutor(4, "copier")
        self._exact = Lazy(partial(self._load_classifier, dtype=torch.float32))
        self._narrow = Lazy(partial(self._load_classifier, dtype=self._dtype))
        self.defences = Lazy(self._load)

    def traits(self, purifier: str) -> Traits:
        with self._watched():
            return self.defences[purifier].traits

    def describe(self, purifier: str) -> str:
        return "torch fp32 cuda" if self.defences[purifier].classifier.dtype == torch.float32 else self.name

    def look(self, name: str, samples: Sequence[Sample]) -> Floats:
        with self._watched():
            loaded = self.defences[name]
            function = loaded.replay if loaded.capturable else loaded.classify
            return loaded.split(partial(self._run, loaded, function), samples)

    def _purified(self, purifier: str, samples: Sequence[Sample]) -> Floats:
        with self._watched():
            loaded = self.defences[purifier]
            return loaded.split(partial(self._run, loaded, loaded.purify), samples)

    def _run(self, loaded: LoadedLook, function: Callable[..., Tensor], samples: Sequence[Sample]) -> Floats:
        count = len(samples)
        padded = [*samples, *[samples[0]] * (bucket(count) - count)] if loaded.capturable else samples
        pixels = torch.empty(len(padded), *samples[0].pixels.shape, dtype=torch.uint8, pin_memory=True)
        gather([sample.pixels for sample in padded], pixels.numpy(), self._copiers)
        seeds = np.stack([seed_words(sample.seed) for sample in padded]).view(np.int64)
        hosted = [pixels, *map(torch.from_numpy, (seeds, loaded.traits.strengths(padded)))]
        with torch.cuda.stream(self._uploads):
            inputs = [values.pin_memory().to(self._device, non_blocking=True) for values in hosted]
            uploaded = self._uploads.record_event()
        # Only graphs need a turn. A slow purifier that took one would hold up the quick ones.
        with turn() if loaded.capturable else nullcontext(), torch.no_grad():
            uploaded.wait()
            output = function(*inputs)[:count].to("cpu", non_blocking=True)
            finished = torch.cuda.current_stream().record_event()
        finished.synchronize()
        return self._finite(output.numpy())

    def _load(self, name: str) -> LoadedLook:
        purifier = load_look(self._profile, name)
        spec = self._profile.manifest.purifiers[purifier_of(name)]
        tuned = purifier.tunable and not spec.on_demand
        if tuned:
            fuse_purifier(purifier, self._dtype)
        # `none` is the baseline of every comparison, so it stays in float32: rounding alone blunts some attacks.
        classifier = (self._narrow if tuned else self._exact)[self._profile.adapter(purifier_of(name))]
        capturable = (tuned or name == "none") and not classifier.plain
        traits = traits_of(purifier)
        loaded = LoadedLook(purifier.to(self._device), classifier, traits, capturable)
        torch.cuda.current_stream().synchronize()  # Other streams read these weights.
        return loaded

    def _load_classifier(self, adapter: str, dtype: torch.dtype) -> Classifier:
        classifier = load_classifier(self._profile, adapter).accelerate(self._device, dtype)
        if dtype != torch.float32:
            fuse_classifier(classifier)
        torch.cuda.current_stream().synchronize()
        return classifier

    @contextmanager
    def _watched(self) -> Iterator[None]:
        """A fault in a kernel spoils every later call, so one more call tells it from a fault of the batch."""
        try:
            yield
        except RuntimeError:
            try:
                self._uploads.synchronize()
            except RuntimeError as error:
                raise DeviceError("inference_failed", "The worker's GPU has failed.") from error
            raise
