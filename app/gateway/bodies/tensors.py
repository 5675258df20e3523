"""The Open Inference Protocol's tensors, as JSON or in Triton's binary extension."""

import io
import json
import math
from typing import Annotated, Any, Literal

import numpy as np
from fastapi import Response
from numpy.typing import NDArray
from PIL import Image
from pydantic import BaseModel, Field, ValidationError

from pixrinse.app.gateway.bodies.encoded import from_base64
from pixrinse.models.arrays import array_pixels
from pixrinse.models.errors import CallerError, explain
from pixrinse.models.images import MAX_SIDE

JSON_LENGTH = "Inference-Header-Content-Length"
MAX_JSON_MB = 16  # Parsed, JSON takes many times its size.
TEXT_CONTENT = ("base64", "str")  # Values of `content_type` that say that a BYTES tensor holds files in base64.
DTYPES = {"UINT8": "u1", "INT64": "<i8", "FP16": "<f2", "FP32": "<f4", "FP64": "<f8", "BOOL": "?", "BYTES": "O"}


class Parameterised(BaseModel):
    parameters: dict[str, bool | int | float | str] | None = Field(None, max_length=32)

    def parameter(self, name: str, default: Any = None) -> Any:
        return (self.parameters or {}).get(name, default)


class Input(Parameterised):
    name: str
    datatype: Literal["BYTES", "UINT8", "FP16", "FP32", "FP64"]
    shape: list[Annotated[int, Field(ge=1, le=MAX_SIDE)]] = Field(min_length=1, max_length=4, fail_fast=True)
    data: list[Any] | None = None


class Output(Parameterised):
    name: str


class Inference(Parameterised):
    id: str | None = None
    inputs: list[Input] = Field(min_length=1, max_length=1, fail_fast=True)
    outputs: list[Output] | None = Field(None, max_length=32, fail_fast=True)


def read_inference(body: bytes, json_length: str | None, limit: int) -> tuple[Inference, list[bytes]]:
    """The request, and its images as files: a tensor of pixels then passes the one decoder like any other image."""
    try:
        length = len(body) if json_length is None else int(json_length)
        if not 0 <= length <= len(body):
            raise ValueError(f"{JSON_LENGTH} is not within the body")
        if length > MAX_JSON_MB * 2**20:
            raise CallerError("upload_too_large", f"The JSON is over {MAX_JSON_MB} MB. Send the tensor as binary data.")
        request = Inference.model_validate_json(body[:length])
        [tensor], binary = request.inputs, memoryview(body)[length:]
        if tensor.parameter("binary_data_size", 0) != len(binary) or bool(binary) == bool(tensor.data):
            raise ValueError("an input has either `data`, or `binary_data_size` bytes after the JSON")
        encoded = tensor.datatype == "BYTES"
        count = math.prod(tensor.shape if encoded else tensor.shape[:-3])
        if count > limit:
            raise CallerError("too_many_files", f"A request may hold at most {limit} images.")
        if not encoded:
            return request, [_as_file(image) for image in _pixels(tensor, binary)]
        files = _files(tensor, binary, count)
        content_type = tensor.parameter("content_type", request.parameter("content_type"))
        if binary and content_type in TEXT_CONTENT:
            files = [from_base64(file) for file in files]
        return request, files
    except ValidationError as error:
        raise CallerError("bad_request", explain(error)) from None
    except (ValueError, TypeError, OverflowError) as error:
        raise CallerError("bad_request", f"The input cannot be read: {str(error)[:200]}.") from None


def _files(tensor: Input, binary: memoryview, count: int) -> list[bytes]:
    if tensor.data:
        texts = np.array(tensor.data, object).reshape(count)
        if not all(isinstance(text, str) for text in texts):
            raise ValueError("in JSON, each file is a base64 string")
        return [from_base64(text) for text in texts]
    files: list[bytes] = []
    while len(binary) >= 4 and len(files) < count:
        end = 4 + int.from_bytes(binary[:4], "little")
        if end > len(binary):
            break
        files.append(bytes(binary[4:end]))
        binary = binary[end:]
    if binary or len(files) != count:
        raise ValueError(f"the binary data is not {count} files, each after its length in 4 bytes")
    return files


def _pixels(tensor: Input, binary: memoryview) -> NDArray[Any]:
    if len(tensor.shape) < 3:
        raise ValueError("pixels have the shape [N, H, W, C] or [N, C, H, W]")
    values: NDArray[Any]
    if tensor.data:
        values = np.array(tensor.data, np.float64)
        if tensor.datatype == "UINT8":
            if not np.array_equal(values, values.clip(0, 255).round()):
                raise ValueError("UINT8 holds whole numbers from 0 to 255")
            values = values.astype(np.uint8)
    else:
        values = np.frombuffer(binary, DTYPES[tensor.datatype])
    return values.reshape(tensor.shape).reshape(-1, *tensor.shape[-3:])


def _as_file(array: NDArray[Any]) -> bytes:
    file = io.BytesIO()
    Image.fromarray(array_pixels(array)).save(file, "TIFF")
    return file.getvalue()


def write_answer(head: dict[str, str], outputs: list[tuple[str, str, list[Any], bool]]) -> Response:
    """Each output is a name, a datatype, values, and whether they go as binary data."""
    described, tail = [], []
    for name, datatype, values, binary in outputs:
        array = np.array(values, DTYPES[datatype])
        entry: dict[str, Any] = {"name": name, "datatype": datatype, "shape": array.shape}
        if binary:
            tail.append(b"".join(map(_prefixed, array.flat)) if datatype == "BYTES" else array.tobytes())
            entry["parameters"] = {"binary_data_size": len(tail[-1])}
        else:
            entry["data"] = np.array(values, object).ravel().tolist()
        described.append(entry)
    text = json.dumps(head | {"outputs": described}).encode()
    if not tail:
        return Response(text, media_type="application/json")
    return Response(b"".join([text, *tail]), 200, {JSON_LENGTH: str(len(text))}, "application/octet-stream")


def _prefixed(text: str) -> bytes:
    data = text.encode()
    return len(data).to_bytes(4, "little") + data
