"""One image's way through the gateway: decode, seed, queue, answer."""

import itertools
import secrets
import time
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

from numpy.typing import NDArray

from pixrinse.app.gateway.access import Caller, Role
from pixrinse.app.gateway.codecs import Codecs
from pixrinse.app.gateway.metrics import Metrics
from pixrinse.app.gateway.probes import Probes
from pixrinse.app.gateway.rate import RateLimit
from pixrinse.app.schemas import Options, Timing
from pixrinse.models.engines.base import Sample
from pixrinse.models.engines.noise import noise_seed
from pixrinse.models.errors import CallerError, PixrinseError, ServiceError
from pixrinse.models.images import decode_bounded
from pixrinse.models.profile import Profile
from pixrinse.workers.queue.base import Dispatcher
from pixrinse.workers.queue.fairness import Turns
from pixrinse.workers.queue.messages import Operation, Task
from pixrinse.workers.runtime.settings import Settings

MIN_BATCH_FILES_AT_ONCE = 32


class Service:
    def __init__(self, settings: Settings, profile: Profile, dispatcher: Dispatcher) -> None:
        self.settings = settings
        self.profile = profile
        self.dispatcher = dispatcher
        self.model = {"model_name": profile.manifest.name, "model_version": profile.manifest.version}
        self.metrics = Metrics(dispatcher, profile)
        self.probes = Probes(settings, dispatcher, self.metrics)
        self.rate = RateLimit(settings.rate_limit, dispatcher)
        self.codecs = Codecs()
        self.batch_turns: dict[str, Turns] = {name: self._batch_turns(name) for name in profile.manifest.purifiers}
        self.task_numbers = itertools.count(secrets.randbits(62))
        self.draining = False

    def check_ready(self) -> None:
        """For readiness probes. A draining gateway fails them, and goes on answering everything else."""
        if self.draining:
            raise ServiceError("draining", "This gateway is shutting down.")
        self.dispatcher.check_ready(self.profile.manifest.default_purifier)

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
        self.dispatcher.check_ready(purifier)
        return purifier

    def purifier(self, options: Options) -> str:
        return options.purifier or self.profile.manifest.default_purifier

    def sample(self, data: bytes, options: Options, allow_large: bool) -> Sample:
        pixels = decode_bounded(data, self.profile.manifest.input, allow_large)
        seed = noise_seed(pixels, self.dispatcher.secret) if options.seed is None else options.seed
        return Sample(pixels, seed, options.strength)

    def _batch_turns(self, purifier: str) -> Turns:
        """Bounds the files of one account's batches that are decoded and not yet answered."""
        return Turns(each=lambda: max(MIN_BATCH_FILES_AT_ONCE, 2 * self.dispatcher.window(purifier)))


@dataclass
class Call:
    """A decoded image, and the tasks that are run on it."""

    service: Service
    caller: Caller
    request_id: str
    purifier: str
    sample: Sample
    started: float
    decoded: float = field(default_factory=time.monotonic)
    inference_ms: float = 0

    @classmethod
    async def decode(cls, service: Service, data: bytes, options: Options, caller: Caller, request_id: str) -> Self:
        await service.rate.charge(caller)
        started = time.monotonic()
        sample = await service.codecs.decode(caller, partial(service.sample, data, options))
        service.metrics.decoded(time.monotonic() - started)
        return cls(service, caller, request_id, service.purifier(options), sample, started)

    async def run(
        self, operation: Operation, purifier: str | None = None, sample: Sample | None = None
    ) -> NDArray[Any]:
        service, queued = self.service, time.monotonic()
        if purifier and purifier != self.purifier:
            service.dispatcher.check_ready(purifier)
        task_id, deadline = f"{self.request_id}.{next(service.task_numbers):x}", queued + service.settings.timeout_s
        task = Task(task_id, operation, purifier or self.purifier, sample or self.sample, deadline)
        reply = await service.dispatcher.submit(task, self.caller.party)
        if isinstance(reply.outcome, PixrinseError):
            raise reply.outcome
        if operation != "vote":  # A certificate's hundreds of tasks would drown the rest.
            service.metrics.ran(reply, time.monotonic() - queued)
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
