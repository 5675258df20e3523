"""The RQ job worker, in a thread, on Redis as managed services run it."""

import threading

import pytest
from test_failover import LEAST_ACL, Endpoint
from test_jobs import SECRET, Bench, tiny  # noqa: F401

from pixrinse.models.errors import SetupError
from pixrinse.workers.jobs import rq_worker

from services import Deployment, eventually, free_port


@pytest.fixture
def stack(tmp_path, monkeypatch):
    monkeypatch.setattr(rq_worker, "RETRY_S", 0.1)
    with Deployment(tmp_path) as stack:
        yield stack


@pytest.fixture
def start(stack, tiny):  # noqa: F811
    def start(url):
        bench = Bench(stack.folder, tiny, redis_url=url, secret=SECRET, pulse_file=stack.folder / "pulse")
        worker = rq_worker.JobWorker(bench.settings)
        thread = threading.Thread(target=worker.run)
        thread.start()
        stack.callback(thread.join)
        stack.callback(worker.stop.set)
        return bench

    return start


def finishes(job):
    eventually(lambda: not job.active, 120)
    return job.state == "finished"


@pytest.mark.parametrize("protocol", [2, 3])
def test_it_needs_no_more_rights_than_the_manual_gives(stack, start, protocol):
    stack.start_redis()
    stack.redis.execute_command(LEAST_ACL)
    assert finishes(start(f"redis://pixrinse:hush@127.0.0.1:{stack.redis_port}?protocol={protocol}").submit())
    assert stack.redis.acl_log() == []


def test_it_follows_a_failover(stack, start):
    stack.start_redis()
    old, endpoint = stack.redis, Endpoint(stack, stack.redis_port)
    bench = start(endpoint.url)
    assert finishes(bench.submit())
    stack.start_redis()
    endpoint.primary = stack.redis_port
    old.replicaof("127.0.0.1", stack.redis_port)
    assert finishes(bench.submit())


def test_it_fails_its_probe_while_it_has_no_redis(stack, start):
    server = stack.start_redis()
    pulse = start(stack.settings["redis_url"]).settings.pulse_file
    eventually(pulse.exists)
    server.stop()
    eventually(lambda: not pulse.exists())
    stack.start_redis(stack.redis_port)
    eventually(pulse.exists)


def test_it_refuses_a_cluster(stack, start):
    stack.start_redis(options=("--save", "", "--cluster-enabled", "yes", "--cluster-port", str(free_port())))
    with pytest.raises(SetupError, match="Redis Cluster"):
        start(stack.settings["redis_url"])


def test_it_stops_at_its_start_if_it_cannot_use_its_gpu(stack, start, monkeypatch):
    stack.start_redis()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.setattr("pixrinse.models.engines.has_cuda_driver", lambda: False)
    with pytest.raises(SetupError, match="given a GPU"):
        start(stack.settings["redis_url"])
