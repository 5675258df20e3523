"""Every route that a gateway has."""

from fastapi import APIRouter

from pixrinse.app.gateway.admin import dataset_routes, evaluation_routes
from pixrinse.app.gateway.console import console_routes
from pixrinse.app.gateway.info import info_routes
from pixrinse.app.gateway.kserve import kserve_routes
from pixrinse.app.gateway.pipeline import Pipeline
from pixrinse.app.gateway.routes import inference_routes
from pixrinse.app.gateway.status import status_routes
from pixrinse.workers.jobs.evaluations import Evaluations


def routers(pipeline: Pipeline) -> list[APIRouter]:
    evaluations = Evaluations(pipeline.settings.store())
    return [
        inference_routes(pipeline),
        status_routes(pipeline),
        dataset_routes(evaluations, pipeline.profile),
        evaluation_routes(evaluations, pipeline.profile, pipeline.dispatcher),
        info_routes(pipeline),
        kserve_routes(pipeline),
        console_routes(),
    ]
