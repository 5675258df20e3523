"""Every error, as an RFC 9457 problem document."""

import json
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import Scope

from pixrinse.app.schemas import Problem
from pixrinse.models.errors import CallerError, PixrinseError, ServiceError
from pixrinse.workers.store.files import StoreFull, is_full

MEDIA_TYPE = "application/problem+json"

# A code that is not listed is 422 when the caller is at fault, and 500 when the service is.
STATUSES = {
    "bad_request": 400,
    "unauthorized": 401,
    "admin_required": 403,
    "not_found": 404,
    "method_not_allowed": 405,
    "upload_timeout": 408,
    "damaged": 409,
    "damaged_dataset": 409,
    "in_use": 409,
    "not_finished": 409,
    "upload_too_large": 413,
    "dataset_too_large": 413,
    "too_costly": 413,
    "too_many_files": 413,
    "too_many_pixels": 413,
    "unsupported_encoding": 415,
    "unsupported_format": 415,
    "overloaded": 429,
    "rate_limited": 429,
    "probe_limited": 429,
    "inference_failed": 500,
    "internal_error": 500,
    "not_ready": 503,
    "decoder_unavailable": 503,
    "draining": 503,
    "purifier_not_loaded": 503,
    "store_unavailable": 503,
    "queue_unavailable": 503,
    "deadline_exceeded": 504,
    "store_full": 507,
}
UNPROCESSABLE = (
    *("invalid_request", "missing_file", "unknown_purifier", "bad_strength", "not_certifiable", "not_calibrated"),
    *("empty_image", "corrupt_image", "ambiguous_range", "bad_array", "bad_base64"),
    *("bad_archive", "unsafe_archive", "no_images", "bad_labels", "unknown_labels", "ambiguous_labels", "split_needed"),
    *("unknown_dataset", "unfit_dataset", "not_comparable", "no_originals", "no_gradients"),
)
STATUSES |= dict.fromkeys(UNPROCESSABLE, 422)
HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "2"}}


def problem_of(error: PixrinseError, request_id: str) -> Problem:
    status = HTTPStatus(STATUSES.get(error.code, 422 if isinstance(error, CallerError) else 500))
    return Problem(title=status.phrase, status=status, code=error.code, detail=error.message, request_id=request_id)


DOCUMENTED: dict[int | str, dict[str, Any]] = {
    statuses: {"description": description, "content": {MEDIA_TYPE: {"schema": Problem.model_json_schema()}}}
    for statuses, description in [("4XX", "The request was refused."), ("5XX", "The service could not answer.")]
}


def install_handlers(app: FastAPI) -> None:
    """The gate answers for any other exception."""
    for kind in (PixrinseError, RequestValidationError, HTTPException, ClientDisconnect):
        app.add_exception_handler(kind, _handle)


def problem_response(error: Exception, scope: Scope) -> Response:
    problem = problem_of(_named(error), scope["state"]["request_id"])
    scope["state"]["code"] = problem.code
    body = problem.model_dump_json()
    if scope["path"].startswith("/v2"):  # KServe clients read `error`.
        body = json.dumps(problem.model_dump() | {"error": problem.detail})
    return Response(body, problem.status, getattr(error, "headers", None) or HEADERS.get(problem.status), MEDIA_TYPE)


async def _handle(request: Request, error: Exception) -> Response:
    return problem_response(error, request.scope)


def _named(error: Exception) -> PixrinseError:
    match error:
        case PixrinseError():
            return error
        case RequestValidationError():
            faults = []
            for fault in error.errors():
                place = fault["loc"][1:] or fault["loc"]  # The first item is "query" or "body".
                faults.append(f"{'.'.join(map(str, place))}: {fault['msg']}")
            return CallerError("invalid_request", "; ".join(faults).encode(errors="replace").decode())
        case HTTPException(__cause__=PixrinseError() as cause):  # FastAPI wraps what is raised while it reads a body.
            return cause
        case HTTPException():
            code = {404: "not_found", 405: "method_not_allowed"}.get(error.status_code, "bad_request")
            return CallerError(code, error.detail)
        case ClientDisconnect():
            return CallerError("bad_request", "The upload was broken off.")
        case OSError() if is_full(error):
            return StoreFull("The gateway's temporary folder is full, or the store's disk is.")
    return ServiceError("internal_error", "The gateway failed. Its log says why.")
