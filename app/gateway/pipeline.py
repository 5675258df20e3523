"""One image's way through the gateway: decode, seed, queue, answer."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

from numpy.typing import NDArray

from pixrinse.app.gateway.access import Role
from pixrinse.app.gateway.metrics import Metrics
from pixrinse.app.gateway.schemas import Options, Timing
from pixrinse.models.engines.base import Sample
from pixrinse.models.errors import CallerError, ServiceError
from pixrinse.models.hardware import cores
from pixrinse.models.images import decode
from pixrinse.models.noise import noise_seed
from pixrinse.models.profile import Profile
from pixrinse.workers.messages import Operation, Task
from pixrinse.workers.settings import Settings
from pixrinse.workers.transports.base import Dispatcher

Result = TypeVar("Result")


class Pipeline:
    def __init__(self, settings: Settings, profile: Profile, dispatcher: Dispatcher) -> None:
        self.settings = settings
        self.profile = profile
        self.dispatcher = dispatcher
        self.metrics = Metrics()
        self._codecs = ThreadPoolExecutor(cores() + 1, "codec")  # One spare, so that a huge image blocks nobody.

    def check(self, options: Options, role: Role, default: str | None = None) -> str:
        """Refuse what can be refused before the upload is read, or give the purifier's name.

        `default` stands in for the profile's default purifier, and any caller may use it.
        """
        manifest = self.profile.manifest
        purifier = options.purifier or default or manifest.default_purifier
        if purifier not in manifest.purifiers:
            raise CallerError("unknown_purifier", f"The purifiers are {', '.join(manifest.purifiers)}.")
        if role is not Role.ADMIN:
            if purifier not in (default, manifest.default_purifier, *self.settings.allowed_purifiers):
                raise CallerError("admin_required", f"The purifier '{purifier}' needs the admin token.")
            if options.seed is not None or options.strength is not None:
                raise CallerError("admin_required", "Setting the seed or the strength needs the admin token.")
        self.dispatcher.check_ready()
        return purifier

    def purifier(self, options: Options) -> str:
        return options.purifier or self.profile.manifest.default_purifier

    async def in_codec(self, function: Callable[..., Result], *arguments: Any) -> Result:
        return await asyncio.get_running_loop().run_in_executor(self._codecs, function, *arguments)

    def sample(self, data: bytes, options: Options) -> Sample:
        pixels = decode(data, self.profile.manifest.input)
        seed = noise_seed(pixels, self.dispatcher.secret) if options.seed is None else options.seed
        return Sample(pixels, seed, options.strength)


@dataclass
class Call:
    """A decoded image, and the tasks that are run on it."""

    pipeline: Pipeline
    request_id: str
    purifier: str
    sample: Sample
    started: float
    decoded: float = field(default_factory=time.monotonic)
    inference_ms: float = 0
    tasks: int = 0

    @classmethod
    async def decode(cls, pipeline: Pipeline, data: bytes, options: Options, request_id: str) -> Self:
        started = time.monotonic()
        sample = await pipeline.in_codec(pipeline.sample, data, options)
        return cls(pipeline, request_id, pipeline.purifier(options), sample, started)

    async def run(
        self, operation: Operation, purifier: str | None = None, sample: Sample | None = None
    ) -> NDArray[Any]:
        task_id = f"{self.request_id}.{self.tasks}" if self.tasks else self.request_id
        self.tasks += 1
        deadline = time.monotonic() + self.pipeline.settings.timeout_s
        task = Task(task_id, operation, purifier or self.purifier, sample or self.sample, deadline)
        reply = await self.pipeline.dispatcher.submit(task)
        if isinstance(reply.outcome, ServiceError):
            raise reply.outcome
        self.inference_ms += reply.inference_ms
        return reply.outcome

    def timing(self) -> Timing:
        decode_ms, total_ms = (self.decoded - self.started) * 1000, (time.monotonic() - self.started) * 1000
        return Timing(
            decode=round(decode_ms, 2),
            queue=round(max(0, total_ms - decode_ms - self.inference_ms), 2),
            inference=round(self.inference_ms, 2),
            total=round(total_ms, 2),
        )
