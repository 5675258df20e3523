"""Datasets and evaluations. The gate has already checked the admin token."""

from typing import Annotated, Literal

from fastapi import APIRouter, Body, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from pydantic import BaseModel
from starlette.datastructures import UploadFile

from pixrinse.app.gateway.uploads import documented_body
from pixrinse.models.datasets.importing import Dataset, Skipped
from pixrinse.models.errors import CallerError
from pixrinse.models.evaluation.spec import EvaluationSpec
from pixrinse.models.profile import Profile
from pixrinse.workers.jobs.download import attacked_zip
from pixrinse.workers.jobs.evaluations import Evaluations, Job, Progress
from pixrinse.workers.transports.base import Dispatcher

MEDIA_TYPES = {"html": "text/html", "json": "application/json", "csv": "text/csv"}
EXAMPLE = {
    "dataset": "20270102-093000-1a2b3c4d",
    "limit": 200,
    "purifiers": ["none", "pix2pix"],
    "attacks": [{"name": "pgd", "threat": "classifier", "epsilon": "4/255", "steps": 10}],
}


class DatasetInfo(BaseModel):
    id: str
    images: int
    labelled: bool
    skipped: list[Skipped]

    @classmethod
    def of(cls, dataset_id: str, dataset: Dataset) -> "DatasetInfo":
        return cls(id=dataset_id, images=len(dataset.items), labelled=dataset.labelled, skipped=dataset.skipped)


def dataset_routes(evaluations: Evaluations, profile: Profile) -> APIRouter:
    router = APIRouter(prefix="/admin/datasets", tags=["datasets"])
    datasets = evaluations.datasets

    @router.post("", status_code=201, openapi_extra=documented_body(raw=False))
    async def upload_dataset(request: Request) -> DatasetInfo:
        """A zip or tar (of class folders, of images and a labels CSV, or of images alone), or an .npz."""
        async with request.form(max_files=1, max_fields=16) as form:
            if not isinstance(file := form.get("file"), UploadFile):
                raise CallerError("missing_file", "Send the archive as the multipart file `file`.")
            return DatasetInfo.of(*await run_in_threadpool(datasets.add, file.file, profile))

    @router.get("")
    def list_datasets() -> list[DatasetInfo]:
        return [get_dataset(dataset_id) for dataset_id in datasets.ids()]

    @router.get("/{dataset_id}")
    def get_dataset(dataset_id: str) -> DatasetInfo:
        return DatasetInfo.of(dataset_id, datasets.get(dataset_id))

    @router.delete("/{dataset_id}", status_code=204)
    def delete_dataset(dataset_id: str) -> None:
        """Reports that were made from it remain."""
        evaluations.delete_dataset(dataset_id)

    return router


def evaluation_routes(evaluations: Evaluations, profile: Profile, dispatcher: Dispatcher) -> APIRouter:
    router = APIRouter(prefix="/admin/evaluations", tags=["evaluations"])

    def finished(evaluation_id: str) -> Job:
        job = evaluations.get(evaluation_id)
        if (state := job.state) != "finished":
            raise CallerError("not_finished", f"The evaluation is {state}, so it has no report.")
        return job

    @router.post("", status_code=202)
    def submit_evaluation(spec: Annotated[EvaluationSpec, Body(examples=[EXAMPLE])]) -> Progress:
        """Only `dataset` is required. With no attacks named, a suite runs that covers all three threats."""
        return evaluations.submit(spec, profile, dispatcher.agreed_secret()).progress()

    @router.get("")
    def list_evaluations() -> list[Progress]:
        return [job.progress() for job in evaluations.all()]

    @router.get("/{evaluation_id}")
    def get_evaluation(evaluation_id: str) -> Progress:
        return evaluations.get(evaluation_id).progress()

    @router.post("/{evaluation_id}/cancel")
    def cancel_evaluation(evaluation_id: str) -> Progress:
        """One that has already ended stays as it is."""
        job = evaluations.get(evaluation_id)
        job.end("cancelled")
        return job.progress()

    @router.delete("/{evaluation_id}", status_code=204)
    def delete_evaluation(evaluation_id: str) -> None:
        evaluations.get(evaluation_id).delete()

    @router.get("/{evaluation_id}/report", response_class=Response)
    def get_report(evaluation_id: str, format: Literal["html", "json", "csv"] = "html") -> Response:
        return Response(finished(evaluation_id).read(f"report.{format}"), media_type=MEDIA_TYPES[format])

    @router.get("/{evaluation_id}/images", response_class=Response)
    def get_attacked_images(evaluation_id: str) -> Response:
        """A zip of every attacked image as a PNG, with predictions.csv."""
        job = finished(evaluation_id)
        headers = {"Content-Disposition": f'attachment; filename="attacked-{job.id}.zip"'}
        return StreamingResponse(attacked_zip(job), headers=headers, media_type="application/zip")

    return router
