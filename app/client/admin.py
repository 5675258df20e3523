"""The calls that need the admin token."""

import math
import os
import time
from pathlib import Path
from typing import Any, TypedDict, Unpack
from urllib.parse import quote

from pydantic import RootModel

from pixrinse.app.client.progress import following
from pixrinse.app.client.session import Session, call
from pixrinse.app.client.uploads import archive
from pixrinse.app.schemas import Status
from pixrinse.models.datasets.records import DatasetInfo
from pixrinse.models.errors import ServiceError
from pixrinse.models.evaluation.records import Comparison, Estimate, Progress, ReportFormat, Submitted
from pixrinse.models.system.files import clean_path, replacing

DATASETS, EVALUATIONS = "/admin/datasets", "/admin/evaluations"
POLL_S = 0.5


class Upload(TypedDict, total=False):
    name: str | None
    split: str | None
    label_column: str | None
    first_index: int | None
    labels_from: str | None
    expires_in: int | None


class AdminCalls(Session):
    @call
    async def status(self) -> Status:
        """What is deployed, and which workers run it."""
        return await self._ask(Status, "GET", "/admin/status")

    @call
    async def upload_dataset(self, source: str | os.PathLike[str] | bytes, **options: Unpack[Upload]) -> DatasetInfo:
        """A folder; or a zip, tar, .npz or Parquet file. The keywords are those of `POST /admin/datasets`."""
        await self._request("GET", "/admin/status")  # A wrong address or token should not cost an upload.
        name = "dataset" if isinstance(source, bytes) else clean_path(Path(source).resolve().name)
        with await self._blocking(archive, source) as file:
            files = {"file": (name, file)}
            return await self._ask(DatasetInfo, "POST", DATASETS, files=files, params=options, timeout=None)

    @call
    async def datasets(self) -> list[DatasetInfo]:
        return (await self._ask(RootModel[list[DatasetInfo]], "GET", DATASETS)).root

    @call
    async def delete_dataset(self, dataset: str) -> None:
        await self._request("DELETE", _path(DATASETS, dataset))

    @call
    async def evaluate(self, /, dataset: str, **spec: Any) -> Submitted:
        """Start an evaluation. The keywords are the fields of `POST /admin/evaluations`, such as `attacks`."""
        return await self._ask(Submitted, "POST", EVALUATIONS, json={"dataset": dataset} | spec)

    @call
    async def estimate(self, /, dataset: str, **spec: Any) -> Estimate:
        """How long `evaluate` would take with these arguments. It starts nothing."""
        return await self._ask(Estimate, "POST", f"{EVALUATIONS}/estimate", json={"dataset": dataset} | spec)

    @call
    async def evaluations(self) -> list[Progress]:
        return (await self._ask(RootModel[list[Progress]], "GET", EVALUATIONS)).root

    @call
    async def evaluation(self, job: str) -> Progress:
        return await self._ask(Progress, "GET", _path(EVALUATIONS, job))

    @call
    async def wait(self, job: str, progress: bool = True, timeout: float = math.inf) -> Progress:
        """The finished evaluation. One that fails or is cancelled raises. It waits through a restart of the service."""
        started = answered = time.monotonic()
        with following(progress) as finished:
            while True:
                try:
                    update = await self._ask(Progress, "GET", _path(EVALUATIONS, job))
                except ServiceError:
                    if time.monotonic() > answered + self.patience:
                        raise
                else:
                    if finished(update):
                        return update
                    answered = time.monotonic()
                if time.monotonic() > started + timeout:
                    raise TimeoutError(f"The evaluation {job} has not ended after {timeout} s. It goes on.")
                await self._sleep(POLL_S)

    @call
    async def cancel(self, job: str) -> Progress:
        """One that has already ended stays as it is."""
        return await self._ask(Progress, "POST", f"{_path(EVALUATIONS, job)}/cancel")

    @call
    async def resume(self, job: str) -> Progress:
        """One that failed or was cancelled goes on from its finished shards."""
        return await self._ask(Progress, "POST", f"{_path(EVALUATIONS, job)}/resume")

    @call
    async def delete_evaluation(self, job: str) -> None:
        await self._request("DELETE", _path(EVALUATIONS, job))

    @call
    async def report(self, job: str, format: ReportFormat = "html", fail_under: float | None = None) -> bytes:
        """With `fail_under`, the JUnit and Markdown forms say whether that gate is passed."""
        params = {"format": format, "fail_under": fail_under}
        return (await self._request("GET", f"{_path(EVALUATIONS, job)}/report", params=params)).content

    @call
    async def compare(self, old: str, new: str) -> Comparison:
        """Two finished evaluations of the same images."""
        return await self._ask(Comparison, "GET", f"{_path(EVALUATIONS, new)}/comparison", params={"baseline": old})

    @call
    async def save_attacked(self, job: str, path: str | os.PathLike[str]) -> None:
        """Save a zip of the attacked images, with predictions.csv."""
        with replacing(Path(path)) as draft, draft.open("wb") as file:
            await self._request("GET", f"{_path(EVALUATIONS, job)}/images", sink=file)


def _path(collection: str, identifier: str) -> str:
    return f"{collection}/{quote(identifier, safe='')}"
