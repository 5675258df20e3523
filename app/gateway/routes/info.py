"""What a caller may ask of this service. The console builds its forms from it."""

from contextlib import suppress
from typing import Any

from fastapi import APIRouter, Request
from pydantic import BaseModel, Field

from pixrinse.app.gateway.access import Role
from pixrinse.app.gateway.catalogue import AttackInfo, ThreatInfo, describe_attacks, describe_options, describe_threats
from pixrinse.app.gateway.routes.console import known_samples
from pixrinse.app.gateway.service import Service
from pixrinse.app.schemas import Options
from pixrinse.models.assurance.certificates import find_smoother
from pixrinse.models.errors import CallerError, ServiceError
from pixrinse.models.geometry import Geometry


class PurifierInfo(BaseModel):
    name: str
    detects: bool = Field(description="Whether it takes `detect=true`.")
    certifies: bool
    hardened_epsilon: float | None = Field(description="If its classifier is hardened, the attack that it is for.")


class Info(BaseModel):
    model: str = Field(examples=["resnet50.a1_in1k"])
    model_name: str = Field(description="The profile's name.", examples=["pixrinse"])
    model_version: str = Field(examples=["1"])
    input: Geometry
    signed_in: bool = Field(description="Whether this request carried a valid API key or the admin token.")
    admin: bool = Field(description="Whether this request carried the admin token.")
    default_purifier: str
    purifiers: list[PurifierInfo] = Field(description="Those that this caller may choose, and that a worker serves.")
    evaluation_purifiers: list[PurifierInfo] = Field(
        description="For the admin: those that are served, or that a job worker can load without a large download."
    )
    threats: list[ThreatInfo]
    attacks: list[AttackInfo]
    attack_options: dict[str, dict[str, Any]] = Field(description="A JSON Schema for each option of an attack.")
    samples: list[str] = Field(description="Photos of classes that the model knows, under /static/.")
    max_upload_mb: int
    max_dataset_mb: int


def info_routes(service: Service) -> APIRouter:
    router = APIRouter(tags=["status"])
    profile, manifest = service.profile, service.profile.manifest
    threats, attacks, attack_options = describe_threats(profile), describe_attacks(profile), describe_options()
    samples = known_samples(profile)

    @router.get("/info")
    async def info(request: Request) -> Info:
        """The model, the purifiers that you may choose, the threats and attacks, and the limits on uploads."""
        role = request.state.role
        served = _served(service)
        loadable = [name for name, spec in manifest.purifiers.items() if name in served or not spec.on_demand]
        return Info(
            model=manifest.classifier,
            model_name=manifest.name,
            model_version=manifest.version,
            input=manifest.input,
            signed_in=role is not Role.STRANGER,
            admin=role is Role.ADMIN,
            default_purifier=manifest.default_purifier,
            purifiers=[_describe(service, name) for name in served if _allowed(service, name, role)],
            evaluation_purifiers=[_describe(service, name) for name in loadable if role is Role.ADMIN],
            threats=threats,
            attacks=attacks,
            attack_options=attack_options,
            samples=samples,
            max_upload_mb=service.settings.max_upload_mb,
            max_dataset_mb=service.settings.max_dataset_mb,
        )

    return router


def _served(service: Service) -> list[str]:
    """The purifiers of the warm workers. Until one is warm, those that a worker with these settings will serve."""
    if not service.dispatcher.workers():
        return service.settings.served_purifiers(service.profile)
    return [name for name in service.profile.manifest.purifiers if service.dispatcher.serving(name)]


def _allowed(service: Service, purifier: str, role: Role) -> bool:
    try:
        with suppress(ServiceError):  # The workers are still starting.
            service.check(Options(purifier=purifier), role)
    except CallerError:
        return False
    return True


def _describe(service: Service, purifier: str) -> PurifierInfo:
    try:
        certifies = bool(find_smoother(service.profile, purifier))
    except CallerError:
        certifies = False
    spec = service.profile.manifest.purifiers[purifier]
    detects = spec.detection_threshold is not None
    return PurifierInfo(name=purifier, detects=detects, certifies=certifies, hardened_epsilon=spec.hardened_epsilon)
