"""The HTTP contract. Every test runs on both transports."""

import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from pixrinse.models.images import decode

from pictures import cat, difference, save
from services import ADMIN, CAT, CATS, COFFEE, ESPRESSO, headers_only, problem

BAD_FILES = [
    (b"", 422, "empty_image"),
    (CAT[: len(CAT) // 2], 422, "corrupt_image"),
    (b"%PDF-1.7 not an image", 415, "unsupported_format"),
    (save(Image.new("1", (12_000, 12_000))), 413, "too_many_pixels"),
]


def test_a_photo_gets_its_label(http):
    response = http.post("/classify", files={"file": CAT})
    answer = response.json()
    assert answer["class_id"] in CATS
    assert answer["label"] in ("tabby", "tiger cat", "Egyptian cat")
    assert (answer["purifier"], answer["model"]) == ("pix2pix", "resnet50.a1_in1k")
    assert answer["request_id"] == response.headers["x-request-id"]
    assert answer["top_k"][0] == {key: answer[key] for key in ("label", "class_id", "confidence")}
    assert 0 < answer["timing_ms"]["inference"] < answer["timing_ms"]["total"]


def test_top_k_lists_probabilities_in_order(http):
    answer = http.post("/classify?top_k=1000", content=CAT, headers=ADMIN).json()  # Others may get rounded scores.
    scores = [row["confidence"] for row in answer["top_k"]]
    assert len(scores) == 1000
    assert scores == sorted(scores, reverse=True)
    assert sum(scores) == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize(
    "upload",
    [
        {"content": COFFEE},
        {"content": COFFEE, "headers": {"Content-Type": "application/x-www-form-urlencoded"}},
        {"content": COFFEE, "headers": {"Content-Type": "multipart/form-data"}},
        {"files": {"file": ("café 猫.txt", COFFEE, "text/plain")}},
        {"files": {"file": (None, COFFEE)}},
        {"files": {"file": ("", COFFEE)}, "data": {"comment": "ignored"}},
    ],
)
def test_the_bytes_decide(http, upload):
    assert http.post("/classify", **upload).json()["class_id"] == ESPRESSO


def test_a_large_part_with_no_file_name_is_an_image_too(http):
    large = save(cat().resize((1500, 1000)), "BMP")
    assert http.post("/classify", files={"file": (None, large)}).json()["class_id"] in CATS


@pytest.mark.parametrize("path", ["/classify", "/purify"])
@pytest.mark.parametrize(("content", "status", "code"), BAD_FILES, ids=[row[2] for row in BAD_FILES])
def test_a_bad_file_is_refused_by_name(http, path, content, status, code):
    problem(http.post(path, files={"file": content}), status, code)


def test_bad_files_spoil_no_batch_mate(http):
    files = [CAT, *(row[0] for row in BAD_FILES), COFFEE]
    first, *bad, last = http.post("/classify/batch", files=[("file", file) for file in files]).json()["results"]
    assert first["class_id"] in CATS
    assert last["class_id"] == ESPRESSO
    assert [(row["error"]["status"], row["error"]["code"]) for row in bad] == [row[1:] for row in BAD_FILES]


def test_the_largest_batch_fits_the_queue(http):
    small = save(cat().resize((32, 32)))
    results = http.post("/classify/batch", files=[("file", small)] * 256).json()["results"]
    assert len({(row["class_id"], row["confidence"]) for row in results}) == 1
    assert len({row["request_id"] for row in results}) == 256
    problem(http.post("/classify/batch", files=[("file", small)] * 257), 413, "too_many_files")


def test_one_image_gets_one_answer_on_any_worker_in_any_batch_and_container(http):
    files = [save(cat(), format) for format in ("PNG", "BMP", "TIFF")] * 8
    with ThreadPoolExecutor(12) as pool:
        answers = list(pool.map(lambda file: http.post("/classify", content=file).json(), files))
    answers += http.post("/classify/batch", files=[("file", COFFEE), ("file", files[0])]).json()["results"][1:]
    assert all(answer["top_k"] == answers[0]["top_k"] for answer in answers)


def test_purify_gives_a_png_the_right_way_round(http, profile):
    response = http.post("/purify", content=COFFEE)
    purified = Image.open(io.BytesIO(response.content))
    original = np.asarray(Image.fromarray(decode(COFFEE, profile.manifest.input)).resize(purified.size))
    assert (response.headers["content-type"], purified.format) == ("image/png", "PNG")
    assert 0 < difference(purified, original) < 10 < difference(purified, original[:, ::-1])


def test_none_changes_nothing(http):
    pixels = np.asarray(cat().resize((224, 224)))
    response = http.post("/purify?purifier=none", content=save(pixels), headers=ADMIN)
    assert difference(Image.open(io.BytesIO(response.content)), pixels) == 0


@pytest.mark.parametrize("query", ["top_k=0", "top_k=many", "topk=3", "strength=nan"])
def test_a_bad_option_is_named(http, query):
    assert query.split("=")[0] in problem(http.post(f"/classify?{query}", content=CAT), 422, "invalid_request")


def test_mistakes_in_the_request_are_explained(http):
    assert "pix2pix" in problem(http.post("/classify?purifier=soap", content=CAT), 422, "unknown_purifier")
    assert "'image'" in problem(http.post("/classify", files={"image": (None, "cat.jpg")}), 422, "missing_file")
    assert "/classify/batch" in problem(http.post("/classify", files=[("file", CAT)] * 2), 413, "too_many_files")
    assert "query" in problem(http.post("/classify", files={"file": CAT}, data={"top_k": 2}), 422, "invalid_request")
    problem(http.get("/classify"), 405, "method_not_allowed")
    problem(http.get("/nothing"), 404, "not_found")


@pytest.mark.parametrize("body", [b"rubbish", b'--b\r\nContent-Disposition: form-data; name="file"\r\n\r\n' + CAT])
def test_a_broken_multipart_body_is_refused(http, body):
    headers = {"Content-Type": "multipart/form-data; boundary=b"}
    problem(http.post("/classify", content=body, headers=headers), 400, "bad_request")


def test_refusals_come_before_the_body(http):
    assert headers_only(http.base_url, "/classify", {"Content-Length": 129 * 2**20}) == 413
    assert headers_only(http.base_url, "/classify?purifier=none", {"Content-Length": 1000}) == 403
    assert headers_only(http.base_url, "/admin/datasets", {"Content-Length": 1000}) == 401


def test_probes_and_openapi(http):
    assert [http.get(path).status_code for path in ("/healthz", "/readyz", "/docs")] == [200] * 3
    document = http.get("/openapi.json").json()
    assert "multipart/form-data" in document["paths"]["/classify"]["post"]["requestBody"]["content"]
    assert document["components"]["schemas"]["Classification"]["properties"]["label"]["examples"]
    assert document["components"]["securitySchemes"]["bearer"]["scheme"] == "bearer"


def test_the_default_profile_certifies_a_photo_for_any_caller(http):
    answer = http.post("/certify?samples=30", content=COFFEE).json()
    assert (answer["class_id"], answer["label"], answer["purifier"]) == (ESPRESSO, "espresso", "diffusion-certify")
    assert 0 < answer["radius_l2"] < answer["sigma"]
    assert http.post("/certify?samples=1&purifier=diffusion", content=COFFEE).json()["sigma"] < answer["sigma"]


def test_a_clean_photo_is_not_suspicious(http):
    answer = http.post("/classify?detect=true", content=COFFEE).json()
    assert (answer["class_id"], answer["suspicious"]) == (ESPRESSO, False)
