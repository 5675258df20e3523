"""What travels between a gateway and a worker."""

from dataclasses import dataclass
from typing import Any, Literal

from numpy.typing import NDArray

from pixrinse.models.engines.base import Sample
from pixrinse.models.errors import ServiceError

Operation = Literal["classify", "purify", "vote"]  # The methods of an `Engine`.


@dataclass(frozen=True)
class Task:
    id: str
    operation: Operation
    purifier: str
    sample: Sample
    deadline: float  # On this process's `time.monotonic`.


@dataclass(frozen=True)
class Reply:
    id: str
    outcome: NDArray[Any] | ServiceError  # Logits, purified pixels or votes.
    inference_ms: float = 0


def too_late() -> ServiceError:
    return ServiceError("deadline_exceeded", "No worker answered in time. Try again.")


def queue_full() -> ServiceError:
    return ServiceError("overloaded", "The service is at capacity. Try again shortly.")
