"""The routes for datasets. The gate has already checked the admin token."""

from fastapi import APIRouter, Request
from fastapi.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile

from pixrinse.app.gateway.bodies.uploads import documented_body
from pixrinse.models.datasets.importing import Dataset
from pixrinse.models.datasets.records import DatasetInfo
from pixrinse.models.errors import CallerError
from pixrinse.models.profile import Profile
from pixrinse.workers.store.evaluations import Evaluations


def dataset_routes(evaluations: Evaluations, profile: Profile) -> APIRouter:
    router = APIRouter(prefix="/admin/datasets", tags=["datasets"])
    datasets = evaluations.datasets

    @router.post("", status_code=201, openapi_extra=documented_body(raw=False))
    async def upload_dataset(request: Request) -> DatasetInfo:
        """A zip or tar (of class folders, of images and a labels CSV, or of images alone), or an .npz."""
        async with request.form(max_files=1, max_fields=16) as form:
            if not isinstance(file := form.get("file"), UploadFile):
                raise CallerError("missing_file", "Send the archive as the multipart file `file`.")
            return _describe(*await run_in_threadpool(datasets.add, file.file, profile))

    @router.get("")
    def list_datasets() -> list[DatasetInfo]:
        return [get_dataset(dataset_id) for dataset_id in datasets.ids()]

    @router.get("/{dataset_id}")
    def get_dataset(dataset_id: str) -> DatasetInfo:
        return _describe(dataset_id, datasets.get(dataset_id))

    @router.delete("/{dataset_id}", status_code=204)
    def delete_dataset(dataset_id: str) -> None:
        """Reports that were made from it remain."""
        evaluations.delete_dataset(dataset_id)

    return router


def _describe(dataset_id: str, dataset: Dataset) -> DatasetInfo:
    return DatasetInfo(id=dataset_id, images=len(dataset.items), labelled=dataset.labelled, skipped=dataset.skipped)
