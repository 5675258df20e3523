"""One image's way through the gateway: decode, seed, queue, answer."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixrinse.app.gateway.access import Role
from pixrinse.app.gateway.schemas import Classification, Options, Prediction, Timing
from pixrinse.models.engines.base import Sample
from pixrinse.models.errors import CallerError, ServiceError
from pixrinse.models.hardware import cores
from pixrinse.models.images import decode, encode_png
from pixrinse.models.noise import noise_seed
from pixrinse.models.profile import Profile
from pixrinse.workers.messages import Operation, Task
from pixrinse.workers.settings import Settings
from pixrinse.workers.transports.base import Dispatcher


class Pipeline:
    def __init__(self, settings: Settings, profile: Profile, dispatcher: Dispatcher) -> None:
        self.settings = settings
        self.profile = profile
        self.dispatcher = dispatcher
        self._codecs = ThreadPoolExecutor(cores() + 1, "codec")  # One spare, so that a huge image blocks nobody.

    def check(self, options: Options, role: Role) -> None:
        """Refuse what can be refused before the upload is read."""
        manifest = self.profile.manifest
        purifier = self._purifier(options)
        if purifier not in manifest.purifiers:
            raise CallerError("unknown_purifier", f"The purifiers are {', '.join(manifest.purifiers)}.")
        if role is not Role.ADMIN:
            if purifier not in (manifest.default_purifier, *self.settings.allowed_purifiers):
                raise CallerError("admin_required", f"The purifier '{purifier}' needs the admin token.")
            if options.seed is not None or options.strength is not None:
                raise CallerError("admin_required", "Setting the seed or the strength needs the admin token.")
        self.dispatcher.check_ready()

    async def classify(self, data: bytes, options: Options, request_id: str) -> Classification:
        logits, timing = await self._run("classify", data, options, request_id)
        scores = np.exp(logits - logits.max())
        scores /= scores.sum()
        top = [
            Prediction(label=self.profile.labels[index], class_id=index, confidence=round(float(scores[index]), 6))
            for index in np.argsort(-logits, kind="stable")[: options.top_k].tolist()
        ]
        return Classification(
            **dict(top[0]),
            request_id=request_id,
            top_k=top,
            purifier=self._purifier(options),
            model=self.profile.manifest.classifier,
            timing_ms=timing,
        )

    async def purify(self, data: bytes, options: Options, request_id: str) -> bytes:
        pixels, _ = await self._run("purify", data, options, request_id)
        return await asyncio.get_running_loop().run_in_executor(self._codecs, encode_png, pixels)

    def _purifier(self, options: Options) -> str:
        return options.purifier or self.profile.manifest.default_purifier

    def _sample(self, data: bytes, options: Options) -> Sample:
        pixels = decode(data, self.profile.manifest.input)
        seed = noise_seed(pixels, self.dispatcher.secret) if options.seed is None else options.seed
        return Sample(pixels, seed, 1 if options.strength is None else options.strength)

    async def _run(
        self, operation: Operation, data: bytes, options: Options, request_id: str
    ) -> tuple[NDArray[Any], Timing]:
        started = time.monotonic()
        sample = await asyncio.get_running_loop().run_in_executor(self._codecs, self._sample, data, options)
        decoded = time.monotonic()
        task = Task(request_id, operation, self._purifier(options), sample, decoded + self.settings.timeout_s)
        reply = await self.dispatcher.submit(task)
        if isinstance(reply.outcome, ServiceError):
            raise reply.outcome
        decode_ms, total_ms = (decoded - started) * 1000, (time.monotonic() - started) * 1000
        return reply.outcome, Timing(
            decode=round(decode_ms, 2),
            queue=round(max(0, total_ms - decode_ms - reply.inference_ms), 2),
            inference=round(reply.inference_ms, 2),
            total=round(total_ms, 2),
        )
