"""How tasks and replies lie in Redis: a line of JSON, then an array's raw bytes."""

import json
import time
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixrinse.models.engines.base import Sample
from pixrinse.models.errors import CallerError, PixrinseError, ServiceError
from pixrinse.models.profile import Profile
from pixrinse.workers.queue.messages import Reply, Task, Worker

VERSION = 2
GROUP = "workers"
SECRET_KEY = "pixrinse:secret"
RATE_PREFIX = "pixrinse:rate:"


class Keys:
    """Named after the profile's contents, so a gateway reaches only workers that run the same defence."""

    def __init__(self, profile: Profile) -> None:
        self.prefix = f"pixrinse:{VERSION}:{profile.fingerprint}"
        # A stream for each purifier, which only the workers that serve it read.
        self.tasks = {name: f"{self.prefix}:tasks:{name}" for name in profile.manifest.purifiers}
        self.workers = f"{self.prefix}:workers"  # Each is scored by when its heartbeat lapses.
        self.gateways = f"{self.prefix}:gateways"  # Likewise.
        self.signatures = f"{self.prefix}:signatures"  # The log of the guard against repeated queries.
        self.held_back = f"{self.prefix}:held-back"  # For each gateway, the tasks that await their turn there.
        self.dead_letters = f"{self.prefix}:dead-letters"


def pack_worker(worker: Worker) -> str:
    return f"{worker.name} {json.dumps([worker.engine, sorted(worker.purifiers or ())])}"


def unpack_worker(member: bytes) -> Worker:
    name, _, rest = member.decode().partition(" ")
    engine, purifiers = json.loads(rest)
    return Worker(name, engine, frozenset(purifiers))


def pack_task(task: Task, reply_to: str) -> bytes:
    header = {
        "id": task.id,
        "operation": task.operation,
        "purifier": task.purifier,
        "seed": task.sample.seed,
        "strength": task.sample.strength,
        "draws": task.sample.draws,
        "seconds_left": task.deadline - time.monotonic(),  # Not a time of day: machines' clocks differ.
        "reply_to": reply_to,
    }
    return _pack(header, task.sample.pixels)


def unpack_task(data: bytes, age: float) -> tuple[Task, str]:
    header, pixels = _unpack(data)
    sample = Sample(pixels, header["seed"], header["strength"], header["draws"])
    deadline = time.monotonic() + header["seconds_left"] - age
    return Task(header["id"], header["operation"], header["purifier"], sample, deadline), header["reply_to"]


def pack_reply(reply: Reply) -> bytes:
    header = {"id": reply.id, "inference_ms": reply.inference_ms, "batch_size": reply.batch_size}
    if isinstance(reply.outcome, PixrinseError):
        fault = {"error": reply.outcome.args, "by_caller": isinstance(reply.outcome, CallerError)}
        return _pack(header | fault, np.empty(0))
    return _pack(header, reply.outcome)


def unpack_reply(data: bytes) -> Reply:
    header, array = _unpack(data)
    kind = CallerError if header.get("by_caller") else ServiceError
    outcome = kind(*header["error"]) if "error" in header else array
    return Reply(header["id"], outcome, header["inference_ms"], header["batch_size"])


def _pack(header: dict[str, Any], array: NDArray[Any]) -> bytes:
    return json.dumps(header | {"dtype": array.dtype.str, "shape": array.shape}).encode() + b"\n" + array.tobytes()


def _unpack(data: bytes) -> tuple[dict[str, Any], NDArray[Any]]:
    end = data.index(b"\n")
    header = json.loads(data[:end])
    return header, np.frombuffer(data, header["dtype"], offset=end + 1).reshape(header["shape"])
