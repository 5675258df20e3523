"""The Open Inference Protocol (KServe v2), over REST."""

from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, Depends, Request, Response

from pixrinse.app.gateway.answers import classifications
from pixrinse.app.gateway.bodies.tensors import JSON_LENGTH, Inference, read_inference, write_answer
from pixrinse.app.gateway.bodies.uploads import Upload, read_body
from pixrinse.app.gateway.service import Service
from pixrinse.app.schemas import Classification, Failure, Options, checked
from pixrinse.models.errors import CallerError, ServiceError
from pixrinse.models.profile import DEFAULT_NAME

TOP = "top_k_"
PREDICTION = {"label": "BYTES", "class_id": "INT64", "confidence": "FP32"}
DETECTION = {"suspicious": "BOOL", "suspicion_score": "FP32"}
OUTPUTS = PREDICTION | {TOP + name: datatype for name, datatype in PREDICTION.items()}
# Clients send these among the parameters, and they are not options.
TRANSPORT = {"binary_data_output", "content_type", "priority", "timeout"}


def kserve_routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/v2", include_in_schema=False)  # The protocol has its own specification.
    manifest = service.profile.manifest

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

    async def check_model(request: Request) -> None:
        is_named = request.path_params["name"] in (manifest.name, DEFAULT_NAME)
        if not is_named or request.path_params.get("version", manifest.version) != manifest.version:
            raise CallerError("not_found", f"The only model is '{manifest.name}', version {manifest.version}.")

    async def model_ready() -> dict[str, Any]:
        return {"name": manifest.name, **await ready()}

    async def model_metadata() -> dict[str, Any]:
        detects = any(spec.detection_threshold is not None for spec in manifest.purifiers.values())
        return {
            "name": manifest.name,
            "versions": [manifest.version],
            "platform": "pixrinse",
            "inputs": [{"name": "image", "datatype": "BYTES", "shape": [-1]}],
            "outputs": [
                {"name": name, "datatype": datatype, "shape": [-1, -1] if name.startswith(TOP) else [-1]}
                for name, datatype in _outputs(detects).items()
            ],
        }

    async def infer(request: Request) -> Response:
        if request.query_params:
            raise CallerError("invalid_request", "Options go in the request's `parameters`, not in the query.")
        caller, request_id = request.state.caller, request.state.request_id
        body, json_length = await read_body(request), request.headers.get(JSON_LENGTH)
        limit = service.settings.max_batch_files
        inference, images = await service.codecs.parse(caller, body, lambda: read_inference(body, json_length, limit))
        options = _options(inference)
        service.check(options, caller.role)
        offered = _outputs(options.detect)
        wanted = _wanted(inference, offered)
        results = await classifications(service, [Upload(image) for image in images], options, caller, request_id)
        answers = _all_or_none(results)
        tensors = []
        for name, as_binary in wanted.items():
            tensors.append((name, offered[name], [_value(answer, name) for answer in answers], as_binary))
        return write_answer({**service.model, "id": inference.id or request_id}, tensors)

    checks = [Depends(check_model)]
    for model in ("/models/{name}", "/models/{name}/versions/{version}"):
        router.get(model, dependencies=checks)(model_metadata)
        router.get(f"{model}/ready", dependencies=checks)(model_ready)
        router.post(f"{model}/infer", dependencies=checks)(infer)
    return router


def _outputs(with_detection: bool) -> dict[str, str]:
    return OUTPUTS | DETECTION if with_detection else OUTPUTS


def _options(inference: Inference) -> Options:
    """Asking for an output of detection turns detection on."""
    given = {name: value for name, value in (inference.parameters or {}).items() if name not in TRANSPORT}
    if any(output.name in DETECTION for output in inference.outputs or []):
        given.setdefault("detect", True)
    return checked(Options, **given)


def _wanted(inference: Inference, offered: dict[str, str]) -> dict[str, bool]:
    """The outputs to give, and whether each goes as binary data."""
    as_binary = bool(inference.parameter("binary_data_output"))
    wanted = {}
    for output in inference.outputs or []:
        if output.name not in offered or output.parameter("classification"):
            raise CallerError("invalid_request", f"The outputs are {', '.join(offered)}, with no class count.")
        wanted[output.name] = bool(output.parameter("binary_data", as_binary))
    return wanted or dict.fromkeys(offered, as_binary)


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
