"""What a caller may ask of this service. The console builds its forms from it."""

from contextlib import suppress
from typing import Any

from fastapi import APIRouter, Request
from pydantic import BaseModel, Field

from pixrinse.app.gateway.access import Role
from pixrinse.app.gateway.routes.console import SAMPLES
from pixrinse.app.gateway.service import Service
from pixrinse.app.schemas import Options
from pixrinse.models.assurance.certificates import find_smoother
from pixrinse.models.attacks import ATTACKS
from pixrinse.models.errors import CallerError, ServiceError
from pixrinse.models.geometry import Geometry


class PurifierInfo(BaseModel):
    name: str
    detects: bool = Field(description="Whether it takes `detect=true`.")
    certifies: bool


class AttackInfo(BaseModel):
    name: str
    options: dict[str, Any] = Field(description="Those that it takes, with their defaults.")
    universal: bool = Field(description="If so, it needs two images or more.")


class Info(BaseModel):
    model: str = Field(examples=["resnet50.a1_in1k"])
    input: Geometry
    signed_in: bool = Field(description="Whether this request carried a valid API key or the admin token.")
    admin: bool = Field(description="Whether this request carried the admin token.")
    default_purifier: str
    purifiers: list[PurifierInfo] = Field(description="Those that this caller may choose.")
    attacks: list[AttackInfo]
    samples: list[str] = Field(description="Photos to try, under /static/.")
    max_upload_mb: int
    max_dataset_mb: int


def info_routes(service: Service) -> APIRouter:
    router = APIRouter(tags=["status"])
    manifest = service.profile.manifest

    def allowed(purifier: str, role: Role) -> bool:
        try:
            with suppress(ServiceError):  # No worker has it just now.
                service.check(Options(purifier=purifier), role)
        except CallerError:
            return False
        return True

    def certifies(purifier: str) -> bool:
        with suppress(CallerError):
            return bool(find_smoother(service.profile, purifier))
        return False

    @router.get("/info")
    async def info(request: Request) -> Info:
        """The model, the purifiers that you may choose, the attacks, and the limits on uploads."""
        return Info(
            model=manifest.classifier,
            input=manifest.input,
            signed_in=request.state.role is not Role.STRANGER,
            admin=request.state.role is Role.ADMIN,
            default_purifier=manifest.default_purifier,
            purifiers=[
                PurifierInfo(name=name, detects=spec.detection_threshold is not None, certifies=certifies(name))
                for name, spec in manifest.purifiers.items()
                if allowed(name, request.state.role)
            ],
            attacks=[AttackInfo(name=name, options=a.options, universal=a.universal) for name, a in ATTACKS.items()],
            samples=[path.name for path in SAMPLES],
            max_upload_mb=service.settings.max_upload_mb,
            max_dataset_mb=service.settings.max_dataset_mb,
        )

    return router
