"""Batching, shedding, deadlines and failures, on both transports, with an engine that the test controls."""

import socket

import numpy as np
import pytest
from puppet import CRASH, NAN, Puppet, grey

from pixrinse.models.engines.base import Sample
from pixrinse.workers.inference import run_batch
from pixrinse.workers.queue.messages import Task

from services import eventually, problem


def test_without_a_worker_it_is_alive_but_not_ready(start):
    client = start(worker=False).client
    assert client.get("/healthz").status_code == 200
    for response in (client.get("/readyz"), client.post("/classify", content=grey(1))):
        problem(response, 503, "not_ready")
        assert response.headers["retry-after"]


def test_readiness_ends_with_the_worker(start):
    service = start()
    service.stop.set()
    assert eventually(lambda: service.client.get("/readyz").status_code == 503)


def test_what_gathers_during_one_batch_is_the_next_batch(start):
    service = start()
    answers = [service.send(level) for level in range(6)]
    service.engine.go.set()
    assert [answer.result().json()["class_id"] for answer in answers] == [0, 1, 2, 3, 4, 5]
    assert service.engine.batches == [[0], [1, 2, 3, 4, 5]]


def test_a_full_queue_sheds_with_429_and_loses_nothing_that_it_accepted(start):
    service = start(queue_size=3)
    answers = [service.send(level) for level in range(3)]
    refused = service.client.post("/classify", content=grey(9))
    problem(refused, 429, "overloaded")
    assert int(refused.headers["retry-after"]) > 0
    assert service.client.get("/readyz").status_code == 200
    service.engine.go.set()
    assert [answer.result().json()["class_id"] for answer in answers] == [0, 1, 2]
    assert service.client.post("/classify", content=grey(9)).json()["class_id"] == 9


def test_a_batch_cannot_push_the_queue_past_its_bound_and_waits_instead(start):
    service = start(queue_size=3)
    first = service.send(0)
    batch = service.pool.submit(service.client.post, "/classify/batch", files=[("file", grey(1))] * 5)
    eventually(lambda: service.dispatcher.depths().get("pix2pix") == 6)
    assert service.queued() == 3
    service.engine.go.set()
    assert [row["class_id"] for row in batch.result().json()["results"]] == [1] * 5
    assert first.result().status_code == 200


def test_work_past_its_deadline_is_answered_and_never_run(start):
    service = start(timeout_s=1)
    for answer in [service.send(1), service.send(2)]:
        problem(answer.result(), 504, "deadline_exceeded")
    service.engine.go.set()
    assert service.client.post("/classify", content=grey(3)).json()["class_id"] == 3
    assert service.engine.batches == [[1], [3]]


def test_a_worker_drops_expired_work_of_its_own_accord():
    engine = Puppet()
    [[reply]] = run_batch(engine, [Task("id", "classify", "pix2pix", Sample(np.zeros((1, 1, 3), np.uint8), 0), 0)])
    assert (reply.outcome.code, engine.batches) == ("deadline_exceeded", [])


@pytest.mark.parametrize("fault", [CRASH, NAN])
def test_a_failing_purifier_gives_an_error_never_the_raw_image_and_spares_batch_mates(start, fault):
    service = start()
    answers = [service.send(level) for level in (0, 1, fault, 3)]
    service.engine.go.set()
    assert "private detail" not in problem(answers.pop(2).result(), 500, "inference_failed")
    assert [answer.result().json()["class_id"] for answer in answers] == [0, 1, 3]
    problem(service.client.post("/purify", content=grey(fault)), 500, "inference_failed")


def test_an_upload_of_undeclared_length_is_cut_off_at_the_limit(start):
    client = start(max_upload_mb=1).client
    for _ in range(5):  # Refused uploads must give back their share of memory.
        problem(client.post("/classify", content=(bytes(2**16) for _ in range(20))), 413, "upload_too_large")


def test_a_stalled_upload_times_out(start):
    url = start(upload_timeout_s=0.2).client.base_url
    with socket.create_connection((url.host, url.port), timeout=10) as connection:
        connection.sendall(b"POST /classify HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\nhalf")
        assert connection.recv(4096).startswith(b"HTTP/1.1 408")
