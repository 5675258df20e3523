"""The probes, and what is deployed."""

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel, Field

from pixrinse.app.gateway.service import Service
from pixrinse.app.schemas import Status
from pixrinse.workers.queue.messages import DeadLetter


class Health(BaseModel):
    status: str = Field(examples=["ok"])


def status_routes(service: Service) -> APIRouter:
    router = APIRouter(tags=["status"])

    @router.get("/healthz")
    async def healthz() -> Health:
        """200 while the gateway runs."""
        return Health(status="ok")

    @router.get("/readyz")
    async def readyz() -> Health:
        """200 only while a warm worker can answer, and the gateway is not shutting down."""
        service.check_ready()
        return Health(status="ready")

    @router.get("/metrics", response_class=PlainTextResponse)
    async def metrics() -> Response:
        """This gateway's, for Prometheus."""
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @router.get("/admin/dead-letters")
    async def dead_letters() -> list[DeadLetter]:
        """The latest requests that were given up because they kept killing workers, newest first."""
        return await service.dispatcher.dead_letters()

    @router.get("/admin/status")
    async def status() -> Status:
        """What is deployed, and which workers run it."""
        manifest = service.profile.manifest
        return Status(
            model=manifest.classifier,
            model_name=manifest.name,
            model_version=manifest.version,
            profile_fingerprint=service.profile.fingerprint,
            default_purifier=manifest.default_purifier,
            purifiers=list(manifest.purifiers),
            workers=service.dispatcher.workers(),
        )

    return router
