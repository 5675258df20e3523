"""The Open Inference Protocol (KServe v2), over REST."""

from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, Depends, Request, Response

from pixrinse.app.gateway.answers import classifications
from pixrinse.app.gateway.bodies.tensors import JSON_LENGTH, read_inference, write_answer
from pixrinse.app.gateway.service import Service
from pixrinse.app.schemas import Classification, Failure, Options, checked
from pixrinse.models.errors import CallerError, ServiceError

MODEL, VERSION = "pixrinse", "1"
TOP = "top_k_"
PREDICTION = {"label": "BYTES", "class_id": "INT64", "confidence": "FP32"}
DETECTION = {"suspicious": "BOOL", "suspicion_score": "FP32"}
OUTPUTS = PREDICTION | {TOP + name: datatype for name, datatype in PREDICTION.items()}
TRANSPORT = {"binary_data_output", "priority", "timeout"}  # Triton's clients send these among the parameters.


def kserve_routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/v2", include_in_schema=False)  # The protocol has its own specification.
    model = APIRouter(dependencies=[Depends(_check_model)])

    @router.get("")
    async def server_metadata() -> dict[str, Any]:
        return {"name": "pixrinse", "version": version("pixrinse"), "extensions": ["binary_tensor_data", "parameters"]}

    @router.get("/health/live")
    async def live() -> dict[str, bool]:
        return {"live": True}

    @router.get("/health/ready")
    async def ready() -> dict[str, bool]:
        service.check_ready()
        return {"ready": True}

    @model.get("/ready")
    async def model_ready() -> dict[str, Any]:
        return {"name": MODEL, **await ready()}

    @model.get("")
    async def model_metadata() -> dict[str, Any]:
        return {
            "name": MODEL,
            "versions": [VERSION],
            "platform": "pixrinse",
            "inputs": [{"name": "image", "datatype": "BYTES", "shape": [-1]}],
            "outputs": [
                {"name": name, "datatype": datatype, "shape": [-1, -1] if name.startswith(TOP) else [-1]}
                for name, datatype in OUTPUTS.items()
            ],
        }

    @model.post("/infer")
    async def infer(request: Request) -> Response:
        if request.headers.get("content-encoding", "identity") != "identity":
            raise CallerError("unsupported_format", "Compressed requests are not read. Turn compression off.")
        if request.query_params:
            raise CallerError("invalid_request", "Options go in the request's `parameters`, not in the query.")
        body, limit = await request.body(), service.settings.max_batch_files
        inference, images = await service.codecs.run(
            request.state.caller, lambda: read_inference(body, request.headers.get(JSON_LENGTH), limit)
        )
        options = checked(Options, **{k: v for k, v in (inference.parameters or {}).items() if k not in TRANSPORT})
        service.check(options, request.state.role)
        offered = OUTPUTS | DETECTION if options.detect else OUTPUTS
        binary = bool(inference.parameter("binary_data_output"))
        wanted = {output.name: bool(output.parameter("binary_data", binary)) for output in inference.outputs or []}
        if wanted.keys() - offered.keys() or any(o.parameter("classification") for o in inference.outputs or []):
            raise CallerError("invalid_request", f"The outputs are {', '.join(offered)}, with no class count.")
        answers = _all_or_none(
            await classifications(service, images, options, request.state.caller, request.state.request_id)
        )
        return write_answer(
            {"model_name": MODEL, "model_version": VERSION, "id": inference.id or request.state.request_id},
            [
                (name, offered[name], [_value(answer, name) for answer in answers], as_binary)
                for name, as_binary in (wanted or dict.fromkeys(offered, binary)).items()
            ],
        )

    for prefix in ("/models/{name}", "/models/{name}/versions/{version}"):
        router.include_router(model, prefix=prefix)
    return router


async def _check_model(request: Request) -> None:
    if ({"version": VERSION} | request.path_params) != {"name": MODEL, "version": VERSION}:
        raise CallerError("not_found", f"The only model is '{MODEL}', version {VERSION}.")


def _all_or_none(results: list[Classification | Failure]) -> list[Classification]:
    """The protocol has no way to fail one row of a tensor."""
    for index, result in enumerate(results):
        if isinstance(result, Failure):
            kind = CallerError if result.error.status < 500 else ServiceError
            raise kind(result.error.code, f"Image {index}: {result.error.detail}")
    return [result for result in results if isinstance(result, Classification)]


def _value(answer: Classification, output: str) -> Any:
    if output.startswith(TOP):
        return [getattr(prediction, output.removeprefix(TOP)) for prediction in answer.top_k]
    return getattr(answer, output)
