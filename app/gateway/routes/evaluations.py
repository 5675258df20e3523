"""The routes for evaluations. The gate has already checked the admin token."""

from typing import Annotated

from fastapi import APIRouter, Body, Query, Response
from fastapi.responses import StreamingResponse

from pixrinse.models.errors import CallerError
from pixrinse.models.evaluation.comparison import compare
from pixrinse.models.evaluation.estimate import estimate_from_history
from pixrinse.models.evaluation.gate import Gate
from pixrinse.models.evaluation.plan import Plan
from pixrinse.models.evaluation.records import Comparison, Estimate, Progress, ReportFormat, Submitted
from pixrinse.models.evaluation.report.ci import junit, markdown
from pixrinse.models.evaluation.spec import EvaluationSpec
from pixrinse.models.profile import Profile
from pixrinse.workers.jobs.download import attacked_zip
from pixrinse.workers.queue.base import Dispatcher
from pixrinse.workers.store.evaluations import Evaluations, Job
from pixrinse.workers.store.history import recent_results

MEDIA_TYPES = {
    "html": "text/html",
    "json": "application/json",
    "csv": "text/csv",
    "junit": "application/xml",
    "markdown": "text/markdown",
}
MAX_CHANGED = 1000
EXAMPLE = {
    "dataset": "20270102-093000-1a2b3c4d",
    "limit": 200,
    "purifiers": ["none", "pix2pix"],
    "attacks": [{"name": "pgd", "threat": "classifier", "epsilon": "4/255", "steps": 10}],
}

Specification = Annotated[EvaluationSpec, Body(examples=[EXAMPLE])]


def evaluation_routes(evaluations: Evaluations, profile: Profile, dispatcher: Dispatcher) -> APIRouter:
    router = APIRouter(prefix="/admin/evaluations", tags=["evaluations"])

    def finished(evaluation_id: str) -> Job:
        job = evaluations.get(evaluation_id)
        state = job.state
        if state != "finished":
            raise CallerError("not_finished", f"The evaluation is {state}, so it has no report.")
        return job

    def estimate_of(plan: Plan) -> Estimate:
        return estimate_from_history(plan, recent_results(evaluations))

    @router.post("", status_code=202)
    def submit_evaluation(spec: Specification) -> Submitted:
        """Only `dataset` is required. If `attacks` is left out, a suite runs. If it is empty, no attack does."""
        job = evaluations.submit(spec, profile, dispatcher.agreed_secret())
        return Submitted(**dict(job.progress()), estimate=estimate_of(job.plan))

    @router.post("/estimate")
    def estimate_evaluation(spec: Specification) -> Estimate:
        """How long this evaluation would take, at the pace of the last one. It starts nothing."""
        return estimate_of(evaluations.plan(spec, profile))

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

    @router.post("/{evaluation_id}/resume")
    def resume_evaluation(evaluation_id: str) -> Progress:
        """One that failed or was cancelled goes on from its finished shards. Any other stays as it is."""
        job = evaluations.get(evaluation_id)
        if job.state != "finished":
            evaluations.plan(job.record.spec, profile)  # Its dataset may be gone.
            job.resume()
        return job.progress()

    @router.delete("/{evaluation_id}", status_code=204)
    def delete_evaluation(evaluation_id: str) -> None:
        evaluations.get(evaluation_id).delete()

    @router.get("/{evaluation_id}/report", response_class=Response)
    def get_report(
        evaluation_id: str,
        format: ReportFormat = "html",
        fail_under: Annotated[float | None, Query(ge=0, le=1, description="A gate, for junit and markdown.")] = None,
    ) -> Response:
        job = finished(evaluation_id)
        if format in ("html", "json", "csv"):
            return Response(job.read(f"report.{format}"), media_type=MEDIA_TYPES[format])
        report = job.report()
        checks = Gate(fail_under, report.spec.trust_labels).checks(report)
        content = (
            junit(report.spec.name or report.id, checks, report) if format == "junit" else markdown(report, checks)
        )
        return Response(content, media_type=MEDIA_TYPES[format])

    @router.get("/{evaluation_id}/comparison")
    def compare_evaluations(evaluation_id: str, baseline: str) -> Comparison:
        """With an earlier evaluation of the same images, whose id is `baseline`."""
        return compare(finished(baseline).report(), finished(evaluation_id).report(), MAX_CHANGED)

    @router.get("/{evaluation_id}/images", response_class=Response)
    def get_attacked_images(evaluation_id: str) -> Response:
        """A zip of every attacked image as a PNG, with predictions.csv."""
        job = finished(evaluation_id)
        job.report()  # Damage must be found before the answer begins.
        job.check_attacked()
        headers = {"Content-Disposition": f'attachment; filename="attacked-{job.id}.zip"'}
        return StreamingResponse(attacked_zip(job), headers=headers, media_type="application/zip")

    return router
