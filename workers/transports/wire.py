"""How tasks and replies lie in Redis: a line of JSON, then an array's raw bytes."""

import json
import time
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixrinse.models.engines.base import Sample
from pixrinse.models.errors import ServiceError
from pixrinse.models.profile import Profile
from pixrinse.workers.messages import Reply, Task

VERSION = 2
GROUP = "workers"
SECRET_KEY = "pixrinse:secret"


class Keys:
    """Named after the profile's contents, so a gateway reaches only workers that run the same defence."""

    def __init__(self, profile: Profile) -> None:
        self.prefix = f"pixrinse:{VERSION}:{profile.fingerprint}"
        self.tasks = f"{self.prefix}:tasks"  # A stream.
        self.workers = f"{self.prefix}:workers"  # "name engine", scored by when its heartbeat lapses.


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
    header = {"id": reply.id, "inference_ms": reply.inference_ms}
    if isinstance(reply.outcome, ServiceError):
        return _pack(header | {"error": reply.outcome.args}, np.empty(0))
    return _pack(header, reply.outcome)


def unpack_reply(data: bytes) -> Reply:
    header, array = _unpack(data)
    return Reply(header["id"], ServiceError(*header["error"]) if "error" in header else array, header["inference_ms"])


def _pack(header: dict[str, Any], array: NDArray[Any]) -> bytes:
    return json.dumps(header | {"dtype": array.dtype.str, "shape": array.shape}).encode() + b"\n" + array.tobytes()


def _unpack(data: bytes) -> tuple[dict[str, Any], NDArray[Any]]:
    end = data.index(b"\n")
    header = json.loads(data[:end])
    return header, np.frombuffer(data, header["dtype"], offset=end + 1).reshape(header["shape"])
