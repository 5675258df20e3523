"""The routes for evaluations. The gate has already checked the admin token."""

from typing import Annotated, Literal

from fastapi import APIRouter, Body, Response
from fastapi.responses import StreamingResponse

from pixrinse.models.errors import CallerError
from pixrinse.models.evaluation.records import Progress
from pixrinse.models.evaluation.spec import EvaluationSpec
from pixrinse.models.profile import Profile
from pixrinse.workers.jobs.download import attacked_zip
from pixrinse.workers.queue.base import Dispatcher
from pixrinse.workers.store.evaluations import Evaluations, Job

MEDIA_TYPES = {"html": "text/html", "json": "application/json", "csv": "text/csv"}
EXAMPLE = {
    "dataset": "20270102-093000-1a2b3c4d",
    "limit": 200,
    "purifiers": ["none", "pix2pix"],
    "attacks": [{"name": "pgd", "threat": "classifier", "epsilon": "4/255", "steps": 10}],
}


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
