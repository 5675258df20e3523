"""The probes, and what is deployed."""

from fastapi import APIRouter
from pydantic import BaseModel, Field

from pixrinse.app.gateway.pipeline import Pipeline


class Health(BaseModel):
    status: str = Field(examples=["ok"])


class Status(BaseModel):
    model: str = Field(examples=["resnet50.a1_in1k"])
    profile_fingerprint: str
    default_purifier: str
    purifiers: list[str]
    workers: dict[str, str] = Field(description="Each warm worker's engine.", examples=[{"embedded": "openvino int8"}])


def status_routes(pipeline: Pipeline) -> APIRouter:
    router = APIRouter(tags=["status"])

    @router.get("/healthz")
    async def healthz() -> Health:
        """200 while the gateway runs."""
        return Health(status="ok")

    @router.get("/readyz")
    async def readyz() -> Health:
        """200 only while a warm worker can answer."""
        pipeline.dispatcher.check_ready()
        return Health(status="ready")

    @router.get("/admin/status")
    async def status() -> Status:
        """What is deployed, and which workers run it."""
        manifest = pipeline.profile.manifest
        return Status(
            model=manifest.classifier,
            profile_fingerprint=pipeline.profile.fingerprint,
            default_purifier=manifest.default_purifier,
            purifiers=list(manifest.purifiers),
            workers=pipeline.dispatcher.workers(),
        )

    return router
