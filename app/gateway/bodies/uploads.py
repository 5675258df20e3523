"""The images in a request: multipart files, base64 in JSON, or the raw body. They stay in memory.

The bytes decide what each is. Names and declared types are never consulted for that.
"""

import io
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from fastapi import Request
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import Field, File, FormParser, parse_options_header

from pixrinse.app.gateway.bodies.encoded import from_base64, is_json, read_json
from pixrinse.app.gateway.codecs import Codecs
from pixrinse.app.schemas import CertifyOptions, Options
from pixrinse.models.decoding.formats import format_of
from pixrinse.models.errors import CallerError

MAX_OTHER_PARTS = 16
MAX_NAME = 255
USUAL_FIELD = "file"
OPTIONS = {*Options.model_fields, *CertifyOptions.model_fields}


@dataclass(frozen=True, eq=False)
class Upload:
    """One file of a request."""

    content: bytes | CallerError  # The error of one that cannot be read waits here, so that it spoils no other.
    field: str | None = None
    filename: str | None = None

    def read(self) -> bytes:
        if isinstance(self.content, CallerError):
            raise self.content
        return self.content


async def read_images(request: Request, limit: int) -> list[bytes]:
    return [upload.read() for upload in await read_uploads(request, limit)]


async def read_uploads(request: Request, limit: int) -> list[Upload]:
    """From one to `limit` files, in order, or a CallerError."""
    media_type, options = parse_options_header(request.headers.get("content-type"))
    if media_type.lower() == b"multipart/form-data" and options.get(b"boundary"):
        uploads = _files_among(await _read_parts(request, options[b"boundary"], limit), limit)
    else:
        body = await read_body(request)
        if not is_json(body):
            return [Upload(body)]
        codecs: Codecs = request.app.state.service.codecs
        uploads = await codecs.parse(request.state.caller, body, lambda: _from_json(body, limit))
    if len(uploads) > limit:
        raise _too_many(limit)
    return uploads


async def read_body(request: Request) -> bytes:
    """In one growing buffer. `request.body()` joins a list of pieces, which holds a large upload twice."""
    body = io.BytesIO()
    async for piece in request.stream():
        body.write(piece)
    return body.getvalue()


def _from_json(body: bytes, limit: int) -> list[Upload]:
    texts, other_names = read_json(body, limit)
    _refuse_options(other_names)
    uploads = []
    for text in texts:
        try:
            uploads.append(Upload(from_base64(text)))
        except CallerError as error:
            uploads.append(Upload(error.with_traceback(None)))
    return uploads


async def _read_parts(request: Request, boundary: bytes, limit: int) -> list[Upload]:
    parts: list[Upload] = []
    ended: list[bool] = []

    def keep(part: Upload) -> None:
        parts.append(part)
        if len(parts) > limit + MAX_OTHER_PARTS:
            raise _too_many(limit)

    def on_field(field: Field) -> None:  # A part with no file name, which Starlette's parser would turn into text.
        keep(Upload(field.value or b"", _name(field.field_name)))

    def on_file(file: File) -> None:
        assert isinstance(file.file_object, io.BytesIO)
        keep(Upload(file.file_object.getvalue(), _name(file.field_name), _name(file.file_name)))

    config: dict[str, Any] = {"MAX_MEMORY_FILE_SIZE": math.inf, "MAX_FIELD_SIZE": math.inf, "MAX_FIELDS": math.inf}
    try:
        parser = FormParser(
            "multipart/form-data", on_field, on_file, lambda: ended.append(True), boundary, config=config
        )
        async for chunk in request.stream():
            parser.write(chunk)
    except FormParserError as error:
        raise CallerError("bad_request", "The multipart body is malformed.") from error
    if not ended:
        raise CallerError("bad_request", "The multipart body is truncated: it has no closing boundary.")
    return parts


def _files_among(parts: list[Upload], limit: int) -> list[Upload]:
    """Leaves out the text fields. A call for one image also leaves out files that came with it and are no image."""
    files = [part for part in parts if _is_file(part)]
    if limit == 1 and len(files) > 1:
        files = [file for file in files if file.field == USUAL_FIELD or format_of(file.read())] or files
    _refuse_options(part.field for part in parts if part not in files)
    if not files:
        names = [part.field for part in parts]
        raise CallerError("missing_file", f"No part is a file. The parts are: {names}. Send base64 as JSON.")
    return files


def _is_file(part: Upload) -> bool:
    is_binary = b"\0" in part.read()[:1024]  # Every image format has a zero byte near its start.
    return bool(part.filename) or part.field == USUAL_FIELD or is_binary


def _name(raw: bytes | None) -> str | None:
    return raw.decode(errors="replace")[:MAX_NAME] if raw else None


def _refuse_options(names: Iterable[str | None]) -> None:
    for name in names:
        if name in OPTIONS:
            raise CallerError("invalid_request", f"{name} is a query parameter, not a field of the body.")


def _too_many(limit: int) -> CallerError:
    hint = " Send several to /classify/batch." if limit == 1 else ""
    return CallerError("too_many_files", f"Too many files: this call takes at most {limit}.{hint}")


def documented_body(several: bool = False, raw: bool = True) -> dict[str, Any]:
    """Describes the body for OpenAPI, which cannot see one that the route reads itself. Without `raw`, only a form."""

    def holding(name: str, item: dict[str, str]) -> dict[str, Any]:
        value = {"type": "array", "items": item} if several else item
        return {"schema": {"type": "object", "properties": {name: value}, "required": [name]}}

    binary = {"type": "string", "format": "binary"}
    content = {"multipart/form-data": holding(USUAL_FIELD, binary)}
    if raw:
        text = {"type": "string", "description": "A file in base64, or a data URL."}
        content["application/json"] = holding("images" if several else "image", text)
        content["application/octet-stream"] = {"schema": binary}
    return {"requestBody": {"required": True, "content": content}}
