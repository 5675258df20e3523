"""What a gateway tells Prometheus. Workers report through their replies, so only gateways are scraped."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Histogram, Info, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from pixrinse.app.gateway.problems import STATUSES
from pixrinse.models.profile import Profile
from pixrinse.workers.queue.base import Dispatcher
from pixrinse.workers.queue.messages import Reply

SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
SIZES = (1, 2, 4, 8, 16, 32, 64, 128, 256)
OUTCOMES = ("ok", "refused", "shed", "failed")
CALLER_LEFT = 499  # As nginx logs it.


def _outcome(status: int) -> str:
    if status < 400:
        return "ok"
    if status == 429:
        return "shed"
    return "refused" if status < 500 else "failed"


class Metrics(Collector):
    def __init__(self, dispatcher: Dispatcher, profile: Profile) -> None:
        self._dispatcher = dispatcher
        self._purifiers = list(profile.manifest.purifiers)
        self._callers: Callable[[], Iterable[str]] = list
        self.registry = registry = CollectorRegistry()
        registry.register(self)
        ProcessCollector(registry=registry)
        manifest = profile.manifest
        Info("model", "The profile that is served.", namespace="pixrinse", registry=registry).info(
            {"name": manifest.name, "version": manifest.version, "classifier": manifest.classifier}
        )

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(name, meaning, labels, "pixrinse", registry=registry)

        def histogram(name: str, meaning: str, buckets: tuple[float, ...], *labels: str) -> Histogram:
            return Histogram(name, meaning, labels, "pixrinse", registry=registry, buckets=buckets)

        # Finding a series by its labels costs more than adding to it.
        self._requests = cache(counter("requests", "Requests that ended.", "route", "status").labels)
        self._by_caller = cache(counter("caller_requests", "Requests that ended.", "caller", "outcome").labels)
        self._refusals = cache(counter("refusals", "Requests that got a problem document.", "code").labels)
        self._latency = cache(histogram("request_seconds", "Of requests that succeeded.", SECONDS, "route").labels)
        stages = histogram("stage_seconds", "An image's time in each stage.", SECONDS, "stage")
        self._decode, self._queue, self._inference = map(stages.labels, ("decode", "queue", "inference"))
        self._batch_size = histogram("batch_size", "For each image, the size of the batch that it ran in.", SIZES)
        self._probes = cache(
            counter("probes", "Images that were near-duplicates of a caller's earlier ones.", "caller").labels
        )
        detections = counter("detections", "Images checked with detect=true.", "suspicious")
        self._detections = {True: detections.labels("true"), False: detections.labels("false")}

    def expect(self, routes: Iterable[str], callers: Callable[[], Iterable[str]]) -> None:
        """Starts series at zero. Prometheus's `increase()` misses the first event of one that starts at 1."""
        self._callers = callers
        for code in STATUSES:
            self._refusals(code)
        for route in routes:
            for status in sorted({200, CALLER_LEFT, *STATUSES.values()}):
                self._requests(route, status)

    def answered(self, route: str, caller: str, status: int, code: str | None, seconds: float) -> None:
        self._requests(route, int(status)).inc()
        self._by_caller(caller, _outcome(status)).inc()
        if code:
            self._refusals(code).inc()
        elif status < 400:
            self._latency(route).observe(seconds)

    def decoded(self, seconds: float) -> None:
        self._decode.observe(seconds)

    def ran(self, reply: Reply, seconds: float) -> None:
        inference = reply.inference_ms / 1000
        self._inference.observe(inference)
        self._queue.observe(max(0, seconds - inference))
        self._batch_size.observe(reply.batch_size)

    def guarded(self, caller: str, near_duplicate: bool) -> None:
        """A caller's series starts at zero with their first image, so that an alert sees its first rise."""
        self._probes(caller).inc(int(near_duplicate))

    def detected(self, suspicious: bool) -> None:
        self._detections[bool(suspicious)].inc()

    def collect(self) -> Iterator[GaugeMetricFamily]:
        """The gauges of the whole deployment, for which every gateway gives the same values."""
        for caller in self._callers():  # Keys can be added at any time.
            self._probes(caller)
            for outcome in OUTCOMES:
                self._by_caller(caller, outcome)
        depths = self._dispatcher.depths()
        depth = GaugeMetricFamily("pixrinse_queue_depth", "Images waiting or running.", labels=["purifier"])
        workers = GaugeMetricFamily("pixrinse_workers", "Live, warm workers.", labels=["purifier"])
        for name in self._purifiers:
            depth.add_metric([name], depths.get(name, 0))
            workers.add_metric([name], self._dispatcher.serving(name))
        yield from (depth, workers)
