"""The Open Inference Protocol, driven by NVIDIA's own client."""

import base64
import json
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tritonclient.http import InferenceServerClient, InferInput, InferRequestedOutput
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from pixrinse.app.gateway.bodies.tensors import JSON_LENGTH, read_inference
from pixrinse.models.errors import CallerError

from pictures import cat, save
from services import ADMIN, CAT, COFFEE, headers_only

INFER = "/v2/models/pixrinse/infer"
PIXELS = np.asarray(cat().resize((224, 224)))
FILES = np.array([CAT, COFFEE], object)


def connect(http):
    return InferenceServerClient(f"127.0.0.1:{http.base_url.port}")


def tensor(values, binary=True):
    described = InferInput("image", list(values.shape), np_to_triton_dtype(values.dtype))
    return [described.set_data_from_numpy(values, binary)]


def refusal(triton, values=FILES, model="pixrinse", **options):
    with pytest.raises(InferenceServerException) as raised:
        triton.infer(model, tensor(values), **options)
    return int(raised.value.status()), raised.value.message()


@pytest.fixture
def triton(embedded):
    with connect(embedded.http) as client:
        yield client


def test_health_and_metadata(triton):
    assert triton.is_server_live() and triton.is_server_ready()
    assert triton.is_model_ready("pixrinse") and triton.is_model_ready("pixrinse", "1")
    assert not (triton.is_model_ready("soap") or triton.is_model_ready("pixrinse", "2"))
    assert "binary_tensor_data" in triton.get_server_metadata()["extensions"]
    promised = {(output["name"], output["datatype"]) for output in triton.get_model_metadata("pixrinse")["outputs"]}
    given = triton.infer("pixrinse", tensor(FILES), "1", parameters={"detect": True}).get_response()["outputs"]
    assert promised == {(output["name"], output["datatype"]) for output in given}


def test_files_get_the_answers_of_classify(http):
    with connect(http) as triton:
        result = triton.infer("pixrinse", tensor(FILES), request_id="mine", parameters={"top_k": 2})
    served = [http.post("/classify?top_k=2", content=file).json() for file in FILES]
    assert result.get_response()["id"] == "mine"
    assert [label.decode() for label in result.as_numpy("label")] == [answer["label"] for answer in served]
    assert result.as_numpy("top_k_class_id").tolist() == [[p["class_id"] for p in a["top_k"]] for a in served]
    assert result.as_numpy("confidence") == pytest.approx([answer["confidence"] for answer in served])


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize(
    "values",
    [PIXELS, PIXELS[None], PIXELS.transpose(2, 0, 1)[None] / np.float32(255), np.array([save(PIXELS)], object)],
    ids=["HWC", "NHWC", "NCHW floats", "file"],
)
def test_every_form_of_an_image_gets_one_answer(embedded, triton, values, binary):
    if values.dtype == object and not binary:
        values = np.array([base64.b64encode(values[0])], object)
    result = triton.infer("pixrinse", tensor(values, binary), outputs=[InferRequestedOutput("confidence", binary)])
    [output] = result.get_response()["outputs"]
    served = embedded.http.post("/classify", content=save(PIXELS)).json()
    assert (result.as_numpy("confidence"), "data" not in output) == (pytest.approx([served["confidence"]]), binary)


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ({"model": "soap"}, 404, "'pixrinse'"),
        ({"parameters": {"purifier": "none"}}, 403, "admin token"),
        ({"parameters": {"seed": 1}}, 403, "admin token"),
        ({"parameters": {"topk": 1}}, 422, "topk"),
        ({"outputs": [InferRequestedOutput("soap")]}, 422, "class_id"),
        ({"values": np.array([CAT, CAT[:999]], object)}, 422, "Image 1: The JPEG"),
        ({"values": np.array([b"x"] * 257, object)}, 413, "256"),
        ({"values": np.full((1, 3, 8, 8), -1, np.float32)}, 422, "normalise"),
        ({"values": np.zeros((1, 8, 8, 3), np.int32)}, 400, "UINT8"),
    ],
)
def test_a_refusal_reaches_the_client_in_words(triton, arguments, status, cause):
    found, message = refusal(triton, **arguments)
    assert (found, cause in message) == (status, True), message


def test_keys_and_limits_are_those_of_classify(deployment, distributed):
    limits = {"api_keys": "key", "rate_limit": 3, "max_upload_mb": 1}
    gateway = deployment.start("gateway", redis_url=distributed.settings["redis_url"], **limits)
    key = {"Authorization": "Bearer key"}
    with connect(deployment.client(gateway)) as triton:
        assert triton.is_server_live() and triton.is_server_ready()
        assert triton.infer("pixrinse", tensor(FILES), headers=key).as_numpy("label").shape == (2,)
        assert refusal(triton, headers=key)[0] == 429
        assert triton.infer("pixrinse", tensor(FILES), headers=dict(ADMIN), parameters={"purifier": "none"})
        assert refusal(triton) == (401, "This needs a valid API key, as 'Authorization: Bearer KEY'.")
    assert headers_only(gateway.url, INFER, ADMIN | {"Content-Length": 2**21}) == 413


def test_a_json_length_that_is_no_length_is_refused(embedded):
    for length in ("-1", "many", "3"):
        assert embedded.http.post(INFER, content=b"{}", headers={JSON_LENGTH: length}).status_code == 400


@given(
    st.sampled_from(["BYTES", "UINT8", "FP32"]),
    st.lists(st.integers(1, 3), max_size=4),
    st.recursive(st.none() | st.integers() | st.floats() | st.text(max_size=4) | st.just({}), st.lists, max_leaves=9),
    st.binary(max_size=12),
)
def test_any_tensor_is_read_or_refused_by_name(datatype, shape, data, binary):
    described = {"name": "x", "datatype": datatype, "shape": shape}
    described |= {"parameters": {"binary_data_size": len(binary)}} if binary else {"data": data}
    text = json.dumps({"inputs": [described]}).encode()
    with suppress(CallerError):
        assert 0 < len(read_inference(text + binary, str(len(text)), 256)[1]) <= 256
