"""The web console and the API viewer. Every file comes from the installed packages, and none from a CDN."""

import json
from importlib.resources import files
from pathlib import Path

from fastapi import APIRouter, Request, Response
from fastapi.responses import FileResponse

from pixrinse.app.gateway.bodies.uploads import documented_body, read_images
from pixrinse.app.gateway.service import Call, Service
from pixrinse.app.schemas import Options
from pixrinse.models.errors import CallerError
from pixrinse.models.images import encode_png
from pixrinse.models.profile import Profile

CONSOLE = Path(str(files("pixrinse.app") / "console"))
SWAGGER = Path(str(files("fastapi_offline") / "static"))

POLICY = "default-src 'none'; script-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "
STRICT = POLICY + (
    "style-src 'self'; img-src 'self' data: blob:; frame-src 'self'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'"
)
# Swagger UI and reports carry their styles inline. No page may run an inline script.
INLINE_STYLES = POLICY + "style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; "
POLICIES = {
    "docs.html": INLINE_STYLES + "frame-ancestors 'none'",
    "report.html": INLINE_STYLES + "frame-ancestors 'self'",
}
# What the system would guess may be missing, or on Windows wrong.
TYPES = {
    ".js": "text/javascript",
    ".json": "application/json",
    ".css": "text/css",
    ".svg": "image/svg+xml",
    ".webp": "image/webp",
}


def known_samples(profile: Profile) -> list[str]:
    """The file names of the sample photos that show one of the profile's classes."""
    samples = json.loads((CONSOLE / "samples/samples.json").read_text("utf-8"))
    is_grey = profile.manifest.classifier_channels == "grey"  # Any other model with numbered classes is not for digits.
    known = [sample for sample in samples if sample["label"] in profile.labels]
    return [sample["file"] for sample in known if is_grey or not sample["label"].isdigit()]


def console_routes(service: Service) -> APIRouter:
    router = APIRouter()
    paths = [*CONSOLE.rglob("*"), *SWAGGER.glob("swagger-ui*")]
    assets = {path.name: path for path in paths if path.is_file()}

    @router.api_route("/static/{name}", methods=["GET", "HEAD"], include_in_schema=False)
    async def asset(name: str) -> FileResponse:
        if name not in assets:
            raise CallerError("not_found", "There is no such file.")
        headers = {
            "Content-Security-Policy": POLICIES.get(name, STRICT),
            "X-Content-Type-Options": "nosniff",
            "Referrer-Policy": "no-referrer",
            "Cache-Control": "no-cache",
        }
        return FileResponse(assets[name], headers=headers, media_type=TYPES.get(assets[name].suffix))

    @router.api_route("/", methods=["GET", "HEAD"], include_in_schema=False)
    async def console() -> FileResponse:
        return await asset("index.html")

    @router.api_route("/docs", methods=["GET", "HEAD"], include_in_schema=False)
    async def docs() -> FileResponse:
        return await asset("docs.html")

    @router.post(
        "/decode",
        tags=["inference"],
        openapi_extra=documented_body(),
        response_class=Response,
        responses={200: {"description": "The decoded image.", "content": {"image/png": {}}}},
    )
    async def decode(request: Request) -> Response:
        """The image as the purifier would receive it: upright, in sRGB, at the input size, and not purified."""
        [data] = await read_images(request, 1)
        call = await Call.decode(service, data, Options(), request.state.caller, request.state.request_id)
        png = await service.codecs.run(call.caller, lambda: encode_png(call.sample.pixels))
        return Response(png, media_type="image/png")

    return router
