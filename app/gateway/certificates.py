"""Runs each certificate as many small tasks, so that other calls get their turn between them."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import numpy as np
from numpy.typing import NDArray

from pixrinse.app.gateway.access import Caller
from pixrinse.app.gateway.service import Call, Service
from pixrinse.app.schemas import Certificate, CertifyOptions, Options
from pixrinse.models.assurance.certificates import find_smoother, voting_sample
from pixrinse.models.system.hardware import cores
from pixrinse.workers.queue.fairness import Shares, Turns

TASK_MS = 40  # How long one task should hold a worker: a few draws on a CPU, and hundreds on a GPU.
MAX_DRAWS = 256
TASKS_PER_WORKER = 2  # In flight, for all certificates together. One runs while the other travels.
QUEUE_SHARE = 8  # Certificates stay open for long, so an account gets only one in this many of the gateway's places.


class Certifier:
    def __init__(self, service: Service) -> None:
        self.service = service
        self.places = max(1, service.settings.queue_size // QUEUE_SHARE)
        self._open = Shares(lambda: self.places)
        self._in_flight = Turns(total=lambda: self._tasks_at_once)
        self._tasks_at_once = 1
        self._stagger = asyncio.Lock()
        self._draws: dict[str, int] = defaultdict(lambda: 1)  # For each purifier's next task.

    async def certificate(self, data: bytes, options: CertifyOptions, caller: Caller, request_id: str) -> Certificate:
        profile = self.service.profile
        smoother = find_smoother(profile, options.purifier)
        self._open.take(caller.account)
        try:
            call = await Call.decode(self.service, data, Options(purifier=smoother.purifier), caller, request_id)
            votes = await self._votes(call, options.draws)
        finally:
            self._open.give_back(caller.account)
        verdict = await self.service.codecs.run(caller, lambda: smoother.judge(votes, options))
        return Certificate(
            **dict(verdict),
            request_id=request_id,
            label=None if verdict.class_id is None else profile.labels[verdict.class_id],
            sigma=smoother.sigma,
            samples=options.samples,
            alpha=options.alpha,
            purifier=smoother.purifier,
            model=profile.manifest.classifier,
            model_name=profile.manifest.name,
            model_version=profile.manifest.version,
            timing_ms=call.timing(),
        )

    async def _votes(self, call: Call, count: int) -> NDArray[np.int64]:
        """The class of each of `count` draws. If one task fails, or the caller goes, the others are withdrawn."""
        votes, sent, counted_ms = np.empty(count, np.int64), 0, 0.0

        async def lane() -> None:
            nonlocal sent, counted_ms
            while sent < count:
                async with self._turn(call):
                    draws = min(self._draws[call.purifier], count - sent)
                    if not draws:  # The other lanes took the rest meanwhile.
                        return
                    start, sent = sent, sent + draws
                    sample = voting_sample(call.sample.pixels, draws)
                    votes[start : start + draws] = await call.run("vote", sample=sample)
                    self._resize(call.purifier, draws, call.inference_ms - counted_ms)
                    counted_ms = call.inference_ms

        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(self._most_in_flight(call.purifier)):
                    group.create_task(lane())
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
        return votes

    def _most_in_flight(self, purifier: str) -> int:
        dispatcher = self.service.dispatcher
        tasks = TASKS_PER_WORKER * max(1, dispatcher.serving(purifier))
        if dispatcher.workers().get("embedded", "").startswith("openvino"):  # It has a stream for each core here.
            tasks = max(tasks, self.service.settings.threads or cores())
        return min(tasks, self.places)

    @asynccontextmanager
    async def _turn(self, call: Call) -> AsyncIterator[None]:
        """Waits to send one task. Accounts alternate, so a short certificate need not wait for a long one."""
        self._tasks_at_once = self._most_in_flight(call.purifier)
        async with self._in_flight.turn(call.caller.party):
            async with self._stagger:  # Tasks that came together would go to one stream, and leave the others idle.
                await asyncio.sleep(0.001)
            yield

    def _resize(self, purifier: str, draws: int, ms: float) -> None:
        """Sizes the next task to take TASK_MS. It grows by steps, in case a slower worker takes the next task."""
        if draws >= self._draws[purifier] or ms > TASK_MS:  # A short, quick task says little about a full one.
            self._draws[purifier] = max(1, min(round(draws * TASK_MS / max(ms, 0.01)), 2 * draws, MAX_DRAWS))
