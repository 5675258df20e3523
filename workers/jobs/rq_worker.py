"""Distributed mode's job worker: an RQ job for each shard.

A worker that finds the queue empty fills it from the store. That one rule starts new evaluations, and resumes them
after a worker dies or Redis loses its data. A short lease keeps two workers off one shard.
"""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain, islice, repeat, zip_longest
from typing import Any

import rq
from redis import RedisError
from rq.serializers import JSONSerializer
from rq.timeouts import TimerDeathPenalty

from pixrinse.models.engines import choose_engine
from pixrinse.models.engines.base import DeviceError
from pixrinse.models.errors import CallerError
from pixrinse.workers.jobs.bell import open_evaluations
from pixrinse.workers.jobs.runner import Runner
from pixrinse.workers.queue.redis.connection import check_server, connect
from pixrinse.workers.queue.redis.wire import SECRET_KEY
from pixrinse.workers.runtime.lifecycle import Pulse, repeating
from pixrinse.workers.runtime.secrets import noise_secret
from pixrinse.workers.runtime.settings import Settings
from pixrinse.workers.store.files import StoreFull, StoreUnavailable

log = logging.getLogger(__name__)

REFILL = 16  # Few, so that a new evaluation soon gets its turn.
LEASE_S = 10
IDLE_S = 0.5
RETRY_S = 2
OUTAGES = (RedisError, StoreFull, StoreUnavailable)


class JobWorker:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.stop = threading.Event()
        check_server(settings.require_redis())
        self._redis = connect(settings.require_redis())
        self._has_redis = False
        profile = settings.load_profile()
        choose_engine(settings.engine, settings.precision, profile)  # Stops now if it is unfit, before any job fails.
        self._queue = rq.Queue(f"pixrinse-evaluations-{profile.fingerprint}", self._redis, serializer=JSONSerializer)
        self._evaluations = open_evaluations(settings, profile)
        self._runner = Runner(settings, self._evaluations, self._stopping)
        self._pulse = Pulse(settings.pulse_file)
        self._fatal: DeviceError | None = None

    def run(self) -> None:
        """Works until `stop` is set. If it is the GPU that has failed, that error is raised."""
        log.info("Ready for evaluations")
        while not self._stopping():
            with self._outlasting_outages():
                queued = self._queue.count
                self._has_redis = True
                if queued or self._refill():
                    self._rq_worker().work(burst=True, logging_level="WARNING")
                else:
                    self.stop.wait(IDLE_S)
        if self._fatal:
            raise self._fatal

    def _stopping(self) -> bool:
        """A running shard asks this too, so the pulse goes on through it."""
        self._pulse(self._has_redis)
        return self.stop.is_set()

    @contextmanager
    def _outlasting_outages(self) -> Iterator[None]:
        try:
            yield
        except OUTAGES as error:
            log.warning("Redis or the store failed, and will be tried again: %s", error)
            if isinstance(error, RedisError):
                self._has_redis = False
                # After a failover, only a new connection finds the new primary.
                self._redis.connection_pool.disconnect()
            self.stop.wait(RETRY_S)
        except DeviceError as error:
            self._fatal = error
            self.stop.set()

    def _refill(self) -> bool:
        """Queues the next few shards that no worker holds, from each job in turn. Returns whether there were any."""
        by_job = [zip(repeat(job.id), job.missing()) for job in self._evaluations.runnable()]
        in_turn = filter(None, chain.from_iterable(zip_longest(*by_job)))
        free = (work for work in in_turn if not self._redis.exists(_lease(*work)))
        entries = [
            rq.Queue.prepare_data("shard", work, timeout=-1, result_ttl=0, failure_ttl=60)
            for work in islice(free, REFILL)
        ]
        return bool(self._queue.enqueue_many(entries))

    def _run_shard(self, evaluation_id: str, shard: int) -> None:
        with suppress(CallerError), self._leased(_lease(evaluation_id, shard)) as mine:  # The job may be deleted.
            if mine:
                self._runner.run(self._evaluations.get(evaluation_id), shard, self._secret())

    def _secret(self) -> str:
        """With none set, the gateways share theirs through Redis."""
        shared = None if self.settings.secret else self._redis.get(SECRET_KEY)
        if not (shared or self.settings.secret):
            self.stop.wait(2)  # After Redis has lost its data, a gateway takes a moment to put it back.
            shared = self._redis.get(SECRET_KEY)
        return shared.decode() if shared else noise_secret(self.settings)

    @contextmanager
    def _leased(self, key: str) -> Iterator[bool]:
        if not self._redis.set(key, 1, nx=True, ex=LEASE_S):
            yield False
            return

        def renew() -> None:
            try:
                self._redis.set(key, 1, ex=LEASE_S)
                self._has_redis = True
            except RedisError:
                self._has_redis = False

        try:
            with repeating(renew, LEASE_S / 5):
                yield True
        finally:
            with suppress(RedisError):  # It lapses anyway, and the shard's own error matters more.
                self._redis.delete(key)

    def _rq_worker(self) -> rq.SimpleWorker:
        """SimpleWorker does not fork, so the models stay loaded and CUDA works."""
        owner = self

        class Shard(rq.job.Job):
            def perform(self) -> None:  # No function that Redis names is ever imported.
                with owner._outlasting_outages():
                    owner._run_shard(*self.args)

        class Worker(rq.SimpleWorker):
            death_penalty_class = TimerDeathPenalty  # The usual one needs SIGALRM, and the main thread.

            def _install_signal_handlers(self) -> None:  # The owner's stay.
                pass

            def dequeue_job_and_maintain_ttl(self, *arguments: Any, **options: Any) -> Any:
                return None if owner._stopping() else super().dequeue_job_and_maintain_ttl(*arguments, **options)

            def subscribe(self) -> None:  # RQ's command channel is unused, and closing it can stall for a minute.
                pass

            unsubscribe = subscribe

        return Worker([self._queue], connection=self._redis, serializer=JSONSerializer, job_class=Shard)


def _lease(evaluation_id: str, shard: int) -> str:
    return f"pixrinse:lease:{evaluation_id}:{shard}"
