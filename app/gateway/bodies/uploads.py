"""The images in a request. They stay in memory, and their names and declared types are never consulted."""

import io
import math
from typing import Any

from fastapi import Request
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import Field, File, FormParser, parse_options_header

from pixrinse.app.schemas import CertifyOptions, Options
from pixrinse.models.errors import CallerError

MAX_OTHER_PARTS = 16
OPTIONS = {*Options.model_fields, *CertifyOptions.model_fields}


async def read_images(request: Request, limit: int) -> list[bytes]:
    """The multipart parts named `file`, in order; or else the raw body."""
    media_type, options = parse_options_header(request.headers.get("content-type"))
    if media_type.lower() != b"multipart/form-data" or not options.get(b"boundary"):
        return [await request.body()]

    images: list[bytes] = []
    others: list[str] = []
    ended: list[bool] = []

    def keep(name: bytes | None, data: bytes) -> None:
        if name == b"file":
            images.append(data)
        else:
            others.append((name or b"").decode(errors="replace")[:40])
        if len(images) > limit or len(others) > MAX_OTHER_PARTS:
            hint = " Send several to /classify/batch." if limit == 1 else ""
            raise CallerError("too_many_files", f"Too many parts: this call takes at most {limit}.{hint}")

    def on_field(field: Field) -> None:  # A part with no file name, which Starlette's parser would turn into text.
        keep(field.field_name, field.value or b"")

    def on_file(file: File) -> None:
        assert isinstance(file.file_object, io.BytesIO)
        keep(file.field_name, file.file_object.getvalue())

    config: dict[str, Any] = {"MAX_MEMORY_FILE_SIZE": math.inf, "MAX_FIELD_SIZE": math.inf, "MAX_FIELDS": math.inf}
    try:
        parser = FormParser(
            "multipart/form-data", on_field, on_file, lambda: ended.append(True), options[b"boundary"], config=config
        )
        async for chunk in request.stream():
            parser.write(chunk)
    except FormParserError as error:
        raise CallerError("bad_request", "The multipart body is malformed.") from error
    if not ended:
        raise CallerError("bad_request", "The multipart body is truncated: it has no closing boundary.")
    if not images:
        raise CallerError("missing_file", f"No part is named 'file'. The parts are: {others}.")
    if misplaced := [name for name in others if name in OPTIONS]:
        raise CallerError("invalid_request", f"{misplaced[0]} is a query parameter, not a form field.")
    return images


def documented_body(several: bool = False, raw: bool = True) -> dict[str, Any]:
    """For OpenAPI, which cannot see a body that the route reads itself."""
    image = {"type": "string", "format": "binary"}
    field = {"type": "array", "items": image} if several else image
    form = {"type": "object", "properties": {"file": field}, "required": ["file"]}
    content = {"multipart/form-data": {"schema": form}} | (
        {"application/octet-stream": {"schema": image}} if raw else {}
    )
    return {"requestBody": {"required": True, "content": content}}
