"""What travels between a gateway and a worker."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from numpy.typing import NDArray
from pydantic import BaseModel

from pixrinse.models.engines.base import Sample
from pixrinse.models.errors import CallerError, ServiceError

Operation = Literal["classify", "purify", "vote"]  # The methods of an `Engine`.


@dataclass(frozen=True)
class Task:
    id: str  # The request's id, a dot, and what makes it unique: a proxy that retries sends one id twice.
    operation: Operation
    purifier: str
    sample: Sample
    deadline: float  # On this process's `time.monotonic`.

    @property
    def request_id(self) -> str:
        return self.id.partition(".")[0]


@dataclass(frozen=True)
class Reply:
    id: str
    outcome: NDArray[Any] | CallerError | ServiceError  # Logits, purified pixels or votes.
    inference_ms: float = 0
    batch_size: int = 1


@dataclass(frozen=True)
class Worker:
    name: str
    engine: str
    purifiers: frozenset[str] | None  # None is all of them.


class DeadLetter(BaseModel):
    """A request that kept killing workers. Its image is not kept."""

    request_id: str
    operation: Operation
    purifier: str
    time: datetime


def too_late() -> ServiceError:
    return ServiceError("deadline_exceeded", "No worker answered in time. Try again.")


def no_worker() -> ServiceError:
    return ServiceError("not_ready", "No warm worker with this profile is running yet. Try again shortly.")


def queue_full() -> ServiceError:
    return ServiceError("overloaded", "The service is at capacity. Try again shortly.")
