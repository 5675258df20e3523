"""Parts die under load."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from pixrinse.workers.queue.redis.inbox import MAX_DELIVERIES
from trials.cluster import IMAGES, answers
from trials.faulty import CRASH, DEVICE

from pictures import save
from services import eventually, problem


def flat(level):
    return save(np.full((32, 32, 3), level, np.uint8))


def queued(cluster):
    return sum(map(cluster.redis.xlen, cluster.redis.keys("*:tasks:*")))


def replace_dead_workers(cluster):
    cluster.workers = [w if w.popen.poll() is None else cluster.start_worker() for w in cluster.workers]


def holding_work(cluster, worker):
    """Freezes the worker at a moment when it holds requests. The other's are answered within the pause."""
    worker.popen.send_signal(signal.SIGSTOP)
    time.sleep(0.3)
    [stream] = cluster.redis.keys("*:tasks:pix2pix")
    held = cluster.redis.xpending_range(stream, "workers", "-", "+", 100, idle=250)
    if not held:
        worker.popen.send_signal(signal.SIGCONT)
    return len(held)


def test_workers_are_killed(cluster, size, report, all_right):
    held = 0
    with cluster.load(clients=16, rate=200) as load:
        for turn in range(kills := size(1, 10)):
            victim = cluster.workers[turn % 2]
            held += eventually(lambda victim=victim: holding_work(cluster, victim))
            victim.kill()
            killed = time.monotonic()
            replace_dead_workers(cluster)
            eventually(lambda killed=killed: any(a.at > killed and a.seconds > 1 for a in load.answers[-500:]))
            cluster.wait_until_whole()
    all_right(load)
    slowest = max(answer.seconds for answer in load.answers)
    report(f"{kills} kills with {held} requests in hand, {load.statuses()}, slowest {slowest:.1f} s")
    assert slowest < 10


def test_everything_is_restarted_in_turn(cluster, size, report, all_right):
    drain_s = size(1, 5)  # nginx repeats no call, so a gateway must drain, as it does by default.
    for number, gateway in enumerate(cluster.gateways):
        gateway.stop()
        cluster.gateways[number] = cluster.start_gateway(number, drain_s=drain_s)
    cluster.wait_until_whole()
    with cluster.load(rate=200) as load:
        for number in [0, 1] * (rounds := size(1, 3)):
            ending = [cluster.gateways[number], cluster.workers[number]]
            assert [process.stop() for process in ending] == [0, 0]
            cluster.gateways[number] = cluster.start_gateway(number, drain_s=drain_s)
            cluster.workers[number] = cluster.start_worker()
            cluster.wait_until_whole()
    all_right(load)
    report(f"{rounds} rounds, {load.statuses()}, slowest {max(a.seconds for a in load.answers):.1f} s")


def test_a_gateway_drains_and_one_that_is_killed_loses_only_the_calls_that_it_held(cluster, all_right):
    url = cluster.gateway_urls()[0]
    cluster.gateways[0].popen.terminate()
    eventually(lambda: not answers(f"{url}/readyz"))
    problem(cluster.http.get(f"{url}/readyz"), 503, "draining")
    assert cluster.http.post(f"{url}/classify", content=IMAGES[0]).is_success
    with cluster.load() as load:
        eventually(lambda: len(load.answers) > 20)
        cluster.gateways[0].kill()
        count = len(load.answers)
        eventually(lambda: len(load.answers) > count + 50)
    cluster.gateways[0] = cluster.start_gateway(0)
    all_right(load, allowed=[503, 0])  # 0 is an answer that the kill cut off.
    assert (
        len(load.answers) - load.statuses()[200] <= 2 * load.clients
    )  # A client's next call may also reach it as it dies.


@pytest.mark.parametrize("fault", ["restarted", "flushed", "full", "frozen"])
def test_redis_fails(cluster, fault, size, report, all_right):
    if fault == "frozen" and size(True, False):
        pytest.skip("It takes 5 s to notice. Add --long.")
    redis, path, processes = cluster.redis, cluster.submit(size(2, 20)), len(cluster.processes)
    with cluster.load(rate=200) as load:
        eventually(lambda: load.answers)
        if fault == "restarted":
            cluster.redis_server.kill()
        elif fault == "frozen":
            cluster.redis_server.popen.send_signal(signal.SIGSTOP)
        elif fault == "flushed":
            for worker in cluster.workers:  # So that requests are surely waiting, and go with the rest.
                worker.popen.send_signal(signal.SIGSTOP)
            eventually(lambda: queued(cluster) == load.clients)
            redis.flushall()
        else:
            redis.config_set("maxmemory", redis.info()["used_memory"] + 2**21)
            redis.setrange("ballast", 2**23, "x")
        eventually(lambda: load.answers[-1].status == 503)
        time.sleep(size(0, 5) * (fault != "flushed"))
        mended = time.monotonic()
        if fault == "restarted":
            cluster.redis_server = cluster.start_shipped_redis()
        cluster.redis_server.popen.send_signal(signal.SIGCONT)
        cluster.redis.delete("ballast")
        cluster.redis.config_set("maxmemory", "512mb")
        for worker in cluster.workers:
            worker.popen.send_signal(signal.SIGCONT)
        cluster.wait_until_whole()
        eventually(
            lambda: len(last := load.between(mended, float("inf"))[-50:]) == 50 and all(a.status == 200 for a in last)
        )
    all_right(load, allowed=[503])
    refused = [answer for answer in load.answers if answer.status == 503]
    recovery, slowest = max(0, refused[-1].at - mended), max(answer.seconds for answer in load.answers)
    job = cluster.job(path)
    report(f"{load.statuses()}, recovered in {recovery:.1f} s, slowest {slowest:.1f} s, job {job['status']}")
    assert all(answer.retry_after for answer in refused)
    assert (recovery < 10, slowest < 10, job["status"]) == (True, True, "finished")
    assert len(cluster.processes) == processes + (fault == "restarted")
    assert all(p.popen.poll() is None for p in [*cluster.gateways, *cluster.workers, cluster.job_worker])


def test_a_request_that_crashes_workers_is_dead_lettered(cluster, report):
    # A frozen worker's open read takes one request. After it, the rest gather into batches.
    first = cluster.workers[0]
    cluster.workers[1].stop()
    first.popen.send_signal(signal.SIGSTOP)
    with ThreadPoolExecutor(8) as pool:
        sent = []
        for image in [*IMAGES[:2], flat(CRASH), *IMAGES[2:4]]:
            sent.append(pool.submit(cluster.http.post, "/classify", content=image))
            eventually(lambda: queued(cluster) == len(sent))
        first.popen.send_signal(signal.SIGCONT)
        mates = int(first.wait_for(r'"crashing", "batch": (\d+)')[1]) - 1
        eventually(lambda: replace_dead_workers(cluster) or all(answer.done() for answer in sent), 60)
    poison = sent.pop(2).result()
    problem(poison, 500, "inference_failed")
    assert [(a.result().json()["class_id"], a.result().json()["confidence"]) for a in sent] == cluster.expected[:4]
    letters = cluster.http.get("/admin/dead-letters").json()
    deaths = sum('"crashing"' in process.log.read_text() for process in cluster.processes)
    report(f"{deaths} workers died, {mates} batch-mates succeeded, answered in {poison.elapsed.total_seconds():.1f} s")
    assert [letter["request_id"] for letter in letters] == [poison.json()["request_id"]]
    assert (deaths, mates > 1) == (MAX_DELIVERIES, True)


def test_a_worker_that_loses_its_device_exits_and_another_answers(cluster):
    broken = cluster.start_worker(FAULTY_DEVICE=1)
    broken.wait_for("Ready")
    with cluster.load([flat(DEVICE)], rate=100) as load:
        assert broken.popen.wait(30) == 1
    assert load.statuses().keys() == {200}
    assert broken.log.read_text().endswith("The device is lost.\n")
