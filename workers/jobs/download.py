"""An evaluation's attacked images, as a zip that is made while it is sent."""

import io
import zipfile
from collections.abc import Iterator
from typing import Any

from pixrinse.models.evaluation.report.tables import predictions_csv
from pixrinse.models.images import encode_png
from pixrinse.workers.store.evaluations import Job


class Pipe(io.RawIOBase):
    def __init__(self) -> None:
        self.chunks: list[bytes] = []

    def write(self, data: Any) -> int:
        self.chunks.append(bytes(data))
        return len(data)

    def drain(self) -> bytes:
        chunks, self.chunks = self.chunks, []
        return b"".join(chunks)


def attacked_zip(job: Job) -> Iterator[bytes]:
    """Call `job.check_attacked` first, so that damage is an error and not a zip that breaks off."""
    report, plan, pipe = job.report(), job.plan, Pipe()
    with zipfile.ZipFile(pipe, "w") as archive:
        with archive.open("predictions.csv", "w") as file:
            file.writelines(predictions_csv(report, plan))
        for step in range(1, len(plan.steps)):
            for image, png in _attacked_files(job, step):
                archive.writestr(plan.image_path(step, image, report.names[image]), png)
                yield pipe.drain()
    yield pipe.drain()


def _attacked_files(job: Job, step: int) -> Iterator[tuple[int, bytes]]:
    """Each image's position, and its PNG."""
    plan, attack = job.plan, job.plan.steps[step].attack
    if attack and attack.full_size:
        for image in range(plan.count):
            yield image, job.read(plan.upload_name(step, image))
    else:
        for shard in plan.shards_of(step):
            yield from zip(plan.images(shard), map(encode_png, job.attacked(shard)), strict=True)
