"""Every route that a gateway has."""

from fastapi import APIRouter

from pixrinse.app.gateway.routes.console import console_routes
from pixrinse.app.gateway.routes.datasets import dataset_routes
from pixrinse.app.gateway.routes.evaluations import evaluation_routes
from pixrinse.app.gateway.routes.inference import inference_routes
from pixrinse.app.gateway.routes.info import info_routes
from pixrinse.app.gateway.routes.kserve import kserve_routes
from pixrinse.app.gateway.routes.status import status_routes
from pixrinse.app.gateway.service import Service
from pixrinse.workers.jobs.bell import open_evaluations


def routers(service: Service) -> list[APIRouter]:
    evaluations = open_evaluations(service.settings, service.profile)
    return [
        inference_routes(service),
        status_routes(service),
        dataset_routes(evaluations, service.profile),
        evaluation_routes(evaluations, service.profile, service.dispatcher),
        info_routes(service),
        kserve_routes(service),
        console_routes(service),
    ]
