"""An evaluation's attacked images, as a zip that is made while it is sent."""

import io
import zipfile
from collections.abc import Iterator
from typing import Any

from pixrinse.models.evaluation.records import Report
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
    report, plan, pipe = Report.model_validate_json(job.read("report.json")), job.plan, Pipe()
    with zipfile.ZipFile(pipe, "w") as archive:
        with archive.open("predictions.csv", "w") as file:
            file.writelines(predictions_csv(report, plan))
        for step in range(1, len(plan.steps)):
            for shard in plan.shards_of(step):
                for image, pixels in zip(plan.images(shard), job.attacked(shard), strict=True):
                    archive.writestr(plan.image_path(step, image, report.names[image]), encode_png(pixels))
                yield pipe.drain()
    yield pipe.drain()
