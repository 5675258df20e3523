"""The routes for datasets. The gate has already checked the admin token."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import APIRouter, FastAPI, Query, Request
from fastapi.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile

from pixrinse.app.gateway.bodies.uploads import documented_body
from pixrinse.models.datasets.records import DatasetInfo, UploadOptions
from pixrinse.models.errors import CallerError
from pixrinse.models.profile import Profile
from pixrinse.workers.runtime.lifecycle import repeating
from pixrinse.workers.store.evaluations import Evaluations
from pixrinse.workers.store.sweep import Sweeper

SWEEP_S = 5


def dataset_routes(evaluations: Evaluations, profile: Profile) -> APIRouter:
    datasets = evaluations.datasets

    @asynccontextmanager
    async def sweeping(_: FastAPI) -> AsyncIterator[None]:
        with repeating(Sweeper(datasets.store).sweep, SWEEP_S):
            yield

    router = APIRouter(prefix="/admin/datasets", tags=["datasets"], lifespan=sweeping)

    def add(file: UploadFile, options: UploadOptions) -> DatasetInfo:
        dataset_id, dataset = datasets.add(file.file, profile, options.named_after(file.filename or ""))
        return dataset.describe(dataset_id, profile)

    @router.post("", status_code=201, openapi_extra=documented_body(raw=False))
    async def upload_dataset(request: Request, options: Annotated[UploadOptions, Query()]) -> DatasetInfo:
        """A zip or tar of images, with class folders or a file of labels or neither; an .npz; or a Parquet file."""
        async with request.form(max_files=1, max_fields=16) as form:
            file = form.get("file")
            if not isinstance(file, UploadFile):
                raise CallerError("missing_file", "Send the archive as the multipart file `file`.")
            for name in form.keys() & UploadOptions.model_fields.keys():
                raise CallerError("invalid_request", f"{name} is a query parameter, not a form field.")
            return await run_in_threadpool(add, file, options)

    @router.get("")
    def list_datasets() -> list[DatasetInfo]:
        return datasets.describe_all(profile)

    @router.get("/{dataset_id}")
    def get_dataset(dataset_id: str) -> DatasetInfo:
        return datasets.describe(dataset_id, profile)

    @router.delete("/{dataset_id}", status_code=204)
    def delete_dataset(dataset_id: str) -> None:
        """Reports that were made from it remain."""
        evaluations.delete_dataset(dataset_id)

    return router
