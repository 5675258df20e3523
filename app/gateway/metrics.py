"""What a gateway tells Prometheus."""

from prometheus_client import CollectorRegistry, Counter


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self._detections = Counter(
            "pixrinse_detections", "Images checked with detect=true.", ["suspicious"], registry=self.registry
        )

    def detected(self, suspicious: bool) -> None:
        self._detections.labels("true" if suspicious else "false").inc()
