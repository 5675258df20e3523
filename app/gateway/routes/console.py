"""The web console and the API viewer. Every file comes from the installed packages, and none from a CDN."""

from importlib.resources import files
from pathlib import Path

from fastapi import APIRouter
from fastapi.responses import FileResponse

from pixrinse.models.errors import CallerError

CONSOLE = Path(str(files("pixrinse.app") / "console"))
SWAGGER = Path(str(files("fastapi_offline") / "static"))
SAMPLES = sorted(Path(str(files("pixrinse.models") / "samples")).glob("*.jpg"))

POLICY = (
    "default-src 'none'; script-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; "
)
STRICT = POLICY + "style-src 'self'; img-src 'self' blob:; require-trusted-types-for 'script'"
# Swagger UI and reports carry their styles and pictures inline. No page may run an inline script.
INLINE_STYLES = POLICY + "style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:"
# What the system would guess may be missing, or on Windows wrong.
TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml", ".webp": "image/webp"}


def console_routes() -> APIRouter:
    router = APIRouter(include_in_schema=False)
    assets = {path.name: path for path in [*CONSOLE.iterdir(), *SAMPLES, *SWAGGER.glob("swagger-ui*")]}

    @router.api_route("/static/{name}", methods=["GET", "HEAD"])
    async def asset(name: str) -> FileResponse:
        if not (path := assets.get(name)):
            raise CallerError("not_found", "There is no such file.")
        headers = {
            "Content-Security-Policy": INLINE_STYLES if name in ("docs.html", "report.html") else STRICT,
            "X-Content-Type-Options": "nosniff",
            "Referrer-Policy": "no-referrer",
            "Cache-Control": "no-cache",
        }
        return FileResponse(path, headers=headers, media_type=TYPES.get(path.suffix))

    @router.api_route("/", methods=["GET", "HEAD"])
    async def console() -> FileResponse:
        return await asset("index.html")

    @router.api_route("/docs", methods=["GET", "HEAD"])
    async def docs() -> FileResponse:
        return await asset("docs.html")

    return router
