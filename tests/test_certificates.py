"""/certify and detect=true on both transports, with a linear classifier whose pace the test sets."""

import time

import httpx
import numpy as np
import pytest
from linear import SIGMA, Linear, grey, true_radius, write_profile
from puppet import in_process

from pixrinse.workers.runtime.settings import Settings

from pictures import save
from services import ADMIN, Deployment, eventually, headers_only, problem

LIGHT = save(grey(134))


@pytest.fixture(scope="module", params=["memory", "redis"])
def running(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("certificates")
    profile = write_profile(folder / "profile", threshold=0.3)
    with Deployment(folder) as stack:
        if request.param == "redis":
            stack.start_redis()
        settings = Settings(**stack.settings, queue_size=32, max_certify_samples=100_000 - 1)
        yield in_process(stack, settings, profile, Linear(profile))


@pytest.fixture
def service(running):
    running.engine.seconds = running.engine.seconds_each = 0
    running.engine.batches.clear()
    return running


def test_a_certificate_is_sound_and_its_noise_is_fresh(service):
    answers = [service.client.post("/certify?samples=400&alpha=1e-9", content=LIGHT).json() for _ in range(8)]
    expected = {"class_id": 1, "label": "light", "sigma": SIGMA, "samples": 400, "alpha": 1e-9, "purifier": "diffusion"}
    for answer in answers:
        assert expected.items() <= answer.items()
        assert 0.1 < answer["radius_l2"] <= true_radius(134)
    assert len({answer["votes"] for answer in answers}) > 1
    assert sum(size for _, size in service.engine.batches) == 8 * 440


def test_it_abstains_on_the_boundary(service):
    pixels = grey(127)
    pixels[::2] = 128
    answer = service.client.post("/certify?alpha=1e-9", files={"file": save(pixels)}).json()
    assert (answer["class_id"], answer["label"], answer["radius_l2"], answer["samples"]) == (None, None, 0, 200)


def test_another_level_needs_the_admin_and_gives_its_own_sigma(service):
    problem(service.client.post("/certify?purifier=strong", content=LIGHT), 403, "admin_required")
    assert service.client.post("/certify?purifier=strong", content=LIGHT, headers=ADMIN).json()["sigma"] == 2 * SIGMA


@pytest.mark.parametrize(
    ("path", "code"),
    [
        *(
            (f"/certify?{query}", "invalid_request")
            for query in ("seed=1", "strength=0", "samples=0", "samples=100000")
        ),
        *((f"/certify?alpha={alpha}", "invalid_request") for alpha in (0, 1, "nan")),
        ("/certify?purifier=wiener", "not_certifiable"),
        ("/certify?purifier=soap", "unknown_purifier"),
        ("/classify?detect=true", "not_calibrated"),
        ("/classify/batch?detect=true&purifier=none", "not_calibrated"),
    ],
)
def test_a_bad_request_is_refused_before_its_upload_even_for_the_admin(service, path, code):
    problem(service.client.post(path, content=LIGHT, headers=ADMIN), 422, code)
    assert headers_only(service.client.base_url, path, ADMIN | {"Content-Length": 1000}) == 422


def test_an_option_in_the_form_is_not_silently_dropped(service):
    problem(service.client.post("/certify", files={"file": LIGHT}, data={"samples": "9"}), 422, "invalid_request")


def test_a_failing_worker_gives_an_error_and_no_certificate(service):
    service.engine.seconds = -1  # It cannot sleep for that long, so it raises.
    problem(service.client.post("/certify", content=LIGHT), 500, "inference_failed")


def test_tasks_grow_to_whole_batches_where_those_are_cheap(service):
    service.engine.seconds = 0.003
    assert service.client.post("/certify?samples=3000", content=LIGHT).is_success
    assert max(size for _, size in service.engine.batches) >= 64


def test_certificates_do_not_starve_classify_and_stop_when_their_callers_go(service):
    client, engine = service.client, service.engine
    engine.seconds_each = 0.002
    long = {"url": "/certify?samples=90000", "content": LIGHT, "timeout": 4}  # Three minutes of work each.
    callers = [service.pool.submit(client.post, **long) for _ in range(6)]
    eventually(lambda: len(engine.batches) > 4 and sum(caller.done() for caller in callers) == 2)
    for refused in [caller for caller in callers if caller.done()]:
        problem(refused.result(), 429, "overloaded")

    for _ in range(5):
        before = len(engine.batches)
        assert client.post("/classify", content=LIGHT).json()["label"] == "light"
        ahead = engine.batches[before : engine.batches.index(("wiener", 1), before)]
        assert sum(size for _, size in ahead) * engine.seconds_each < 0.25
    assert sum(caller.done() for caller in callers) == 2

    assert sum(isinstance(caller.exception(), httpx.ReadTimeout) for caller in callers) == 4
    time.sleep(0.3)
    engine.batches.clear()
    time.sleep(0.2)
    assert engine.batches == []
    assert client.post("/certify?samples=20", content=LIGHT).is_success


def test_detection_flags_the_images_whose_answer_purifying_changes(service):
    def classify(query, **upload):
        return service.client.post(f"/classify{query}&purifier=diffusion", headers=ADMIN, **upload).json()

    plain, checked = (classify(f"?detect={detect}", content=save(grey(200))) for detect in ("false", "true"))
    assert checked.keys() - plain.keys() == {"suspicious", "suspicion_score"}
    assert (checked["suspicious"], checked["suspicion_score"], checked["top_k"]) == (False, 0, plain["top_k"])
    doubtful = grey(127) + np.random.default_rng(0).integers(2, size=(48, *grey(0).shape), dtype=np.uint8)
    files = [("file", save(pixels)) for pixels in doubtful]
    # Later batches meet a wider window, in which one batch fills the queues of both purifiers.
    results = [result for _ in range(4) for result in classify("/batch?detect=true", files=files)["results"]]
    assert all(result["suspicious"] == (result["suspicion_score"] > 0.3) for result in results)
    assert {result["suspicious"] for result in results} == {False, True}
