"""What only the distributed mode has to get right."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from pixrinse.workers.queue.messages import Worker
from pixrinse.workers.queue.redis.inbox import MAX_DELIVERIES
from pixrinse.workers.queue.redis.wire import GROUP, Keys, pack_worker

from services import ADMIN, CAT, CATS, eventually, problem


def test_both_workers_are_seen(distributed):
    assert eventually(lambda: len(distributed.http.get("/admin/status", headers=ADMIN).json()["workers"]) == 2)


def test_gateways_with_separate_homes_agree_and_outlive_a_redis_restart(deployment):
    server = deployment.start_redis()
    deployment.start("worker")
    client = deployment.client(*(deployment.start("gateway", home=deployment.folder / name) for name in "ab"))

    def agree():
        first, second = (client.post("/classify", content=CAT).json().get("top_k") for _ in range(2))
        return first == second and first

    before = agree()
    assert before
    server.stop()
    eventually(lambda: client.get("/readyz").status_code == 503)
    problem(client.post("/classify", content=CAT), 503, "queue_unavailable")
    deployment.start_redis(deployment.redis_port)
    assert eventually(agree) == before


def test_a_worker_with_another_profile_does_not_count(deployment, distributed, profile):
    folder = shutil.copytree(profile.folder, deployment.folder / "other")
    (folder / "labels.txt").write_text("\n".join(reversed(profile.labels)))
    gateway = deployment.start("gateway", profile=folder, redis_url=distributed.settings["redis_url"])
    client = deployment.client(gateway, ready=False)
    assert {client.get("/readyz").status_code for _ in range(200)} == {503}


@pytest.mark.parametrize("deaths", [1, MAX_DELIVERIES])
def test_a_dead_workers_task_is_adopted_until_it_has_killed_too_many(deployment, profile, deaths):
    deployment.start_redis()
    redis, keys = deployment.redis, Keys(profile)
    stream = keys.tasks["pix2pix"]
    redis.xgroup_create(stream, GROUP, "0", mkstream=True)
    redis.zadd(keys.workers, {pack_worker(Worker("doomed", "engine", {"pix2pix"})): float("inf")})
    client = deployment.client(deployment.start("gateway"))
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(client.post, "/classify", content=CAT)
        [[_, [(entry, _)]]] = redis.xreadgroup(GROUP, "doomed", {stream: ">"}, block=4000)
        redis.xclaim(stream, GROUP, "doomed", 0, [entry], retrycount=deaths)
        redis.delete(keys.workers)
        worker = deployment.start("worker")
        if deaths < MAX_DELIVERIES:
            assert answer.result().json()["class_id"] in CATS
        else:
            problem(answer.result(), 500, "inference_failed")
    assert (redis.xlen(stream), worker.stop(), redis.zcard(keys.workers)) == (0, 0, 0)
