"""Batching, shedding, deadlines and failures, on both transports, with an engine that the test controls."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import httpx
import numpy as np
import pytest

from pixrinse.app.gateway.server import Gateway, redis_dispatcher
from pixrinse.models.engines.base import Engine, Sample, Traits
from pixrinse.workers.inference import run_batch, work
from pixrinse.workers.messages import Task
from pixrinse.workers.settings import Settings
from pixrinse.workers.transports.memory import MemoryQueue
from pixrinse.workers.transports.redis_inbox import RedisInbox
from pixrinse.workers.transports.wire import Keys

from pictures import save
from services import Deployment, eventually, problem

CRASH, NAN = 250, 251


def grey(level):
    return save(np.full((224, 224, 3), level, np.uint8))


class Puppet(Engine):
    """Labels a grey image with its level, once `go` is set."""

    name, streams, batch_size = "puppet", 1, 8

    def __init__(self):
        self.go = threading.Event()
        self.batches = []

    def traits(self, purifier):
        return Traits((1,), mirror=False)

    def _purify(self, purifier, pixels, noise, strength):
        self.batches.append(levels := pixels[:, 0, 0, 0].tolist())
        self.go.wait(30)
        if CRASH in levels:
            raise RuntimeError("private detail")
        return np.where(pixels == NAN, np.nan, pixels / 255).transpose(0, 3, 1, 2)

    def _classify(self, purifier, images):
        return np.eye(1000, dtype=np.float32)[(np.nan_to_num(images[:, 0, 0, 0]) * 255).round().astype(int)]

    def _array(self, values):
        return values


@pytest.fixture(params=["memory", "redis"])
def start(request, tmp_path, profile):
    def start(worker=True, **options):
        settings = Settings(home=tmp_path, redis_url=stack.settings.get("redis_url"), **options)
        if settings.redis_url:
            dispatcher, inbox = redis_dispatcher(settings, profile), RedisInbox(settings.redis_url, Keys(profile))
        else:
            dispatcher = inbox = MemoryQueue(settings.queue_size, "secret")
        gateway, engine, stop = Gateway(settings, profile, dispatcher, "127.0.0.1", 0), Puppet(), threading.Event()
        pool = stack.enter_context(ThreadPoolExecutor(16))
        pool.submit(gateway.run)
        for ending in (gateway.stop, stop.set, engine.go.set):
            stack.callback(ending)
        client = stack.enter_context(httpx.Client(base_url=gateway.url, timeout=30))
        if worker:
            pool.submit(work, engine, inbox, stop)
            eventually(lambda: client.get("/readyz").is_success)

        def queued():
            return stack.redis.xlen(Keys(profile).tasks["pix2pix"]) if settings.redis_url else len(dispatcher._waiting)

        def send(level):
            """In the background, returning once the image is in the queue."""
            before = queued()
            answer = pool.submit(client.post, "/classify", content=grey(level))
            eventually(lambda: queued() > before and engine.batches)
            return answer

        return SimpleNamespace(client=client, engine=engine, send=send, queued=queued, stop=stop)

    with Deployment(tmp_path) as stack:
        if request.param == "redis":
            stack.start_redis()
        yield start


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


def test_a_batch_cannot_push_the_queue_past_its_bound(start):
    service = start(queue_size=3)
    first = service.send(0)
    with ThreadPoolExecutor() as pool:
        batch = pool.submit(service.client.post, "/classify/batch", files=[("file", grey(1))] * 3)
        eventually(lambda: service.queued() == 3)
        threading.Timer(0.5, service.engine.go.set).start()
        assert sorted(row.get("error", {}).get("status", 200) for row in batch.result().json()["results"])[-1] == 429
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
