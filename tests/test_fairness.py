"""One caller must not spoil the service for another."""

import asyncio
import random
import socket
import threading
import time
from contextlib import ExitStack, suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from puppet import grey

from pixrinse.app.gateway import connections, server
from pixrinse.app.gateway.access import Caller, Role
from pixrinse.app.gateway.codecs import Codecs
from pixrinse.models.decoding.pool import LargeImage
from pixrinse.models.errors import ServiceError
from pixrinse.workers.queue.fairness import Party, Shares, Turns
from pixrinse.workers.queue.window import FIRST_SIZE, MIN_SIZE, Window

from services import eventually, headers_only

BUSY, OTHER = ({"Authorization": f"Bearer {key}"} for key in ("busy", "other"))
in_memory = pytest.mark.parametrize("start", ["memory"], indirect=True)


@pytest.fixture
def connect():
    with ExitStack() as stack:

        def connect(client, sent=b""):
            address = (client.base_url.host, client.base_url.port)
            connection = stack.enter_context(socket.create_connection(address, timeout=20))
            connection.sendall(sent)
            return connection

        yield connect


def head(length):
    return b"POST /classify HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer busy\r\nContent-Length: %d\r\n\r\n" % length


def is_closed(connection):
    """Waits for the server to close it."""
    with suppress(ConnectionError):
        while connection.recv(2**16):
            pass
    return True


@in_memory
@pytest.mark.parametrize(("stalled", "sent"), [(16, 1), (4, 2**20 - 1)], ids=["requests", "bytes"])
def test_one_keys_stalled_uploads_leave_room_for_another(start, connect, stalled, sent):
    service = start(api_keys="busy,other", queue_size=16, max_upload_mb=1)
    service.engine.go.set()
    uploads = [connect(service.client, head(2**20) + bytes(sent)) for _ in range(stalled - 1)]
    assert service.client.post("/classify", content=grey(1), headers=BUSY).is_success, "a lone key may use it all"

    def stall_another():
        uploads.append(connect(service.client, head(2**20) + bytes(sent)))
        time.sleep(0.1)
        return service.client.post("/classify", content=grey(1), headers=BUSY).status_code == 429

    eventually(stall_another)
    assert service.client.post("/classify", content=grey(2).ljust(2**20), headers=OTHER).json()["class_id"] == 2
    for upload in uploads:
        upload.close()
    eventually(lambda: service.client.post("/classify", content=grey(1), headers=BUSY).is_success)


@pytest.mark.parametrize("headers", [OTHER, BUSY], ids=["another key", "the same key"])
def test_a_single_call_does_not_wait_for_batches(start, headers):
    service = start(api_keys="busy,other")
    post = service.client.post
    batches = [
        service.pool.submit(post, "/classify/batch", files=[("file", grey(1))] * 24, headers=BUSY) for _ in "abc"
    ]
    eventually(lambda: service.dispatcher.depths().get("pix2pix") == 32)
    assert service.queued() == FIRST_SIZE
    single = service.pool.submit(post, "/classify", content=grey(2), headers=headers)
    eventually(lambda: service.dispatcher.depths().get("pix2pix") == 33)
    service.engine.go.set()
    assert single.result().json()["class_id"] == 2
    assert all(row["class_id"] == 1 for batch in batches for row in batch.result().json()["results"])
    order = [level for batch in service.engine.batches for level in batch]
    assert order.index(2) < FIRST_SIZE + 4


@in_memory
def test_idle_connections_make_way_for_callers(start, connect, monkeypatch):
    monkeypatch.setattr(server, "connection_limit", lambda: 20)
    monkeypatch.setattr(connections, "FIRST_REQUEST_S", 600)
    service = start(api_keys="busy,other")
    service.engine.go.set()
    upload = connect(service.client, head(len(grey(3))).replace(b"Host", b"Expect: 100-continue\r\nHost"))
    assert b" 100 " in upload.recv(4096)
    idle = [connect(service.client, sent) for sent in [b"", b"GET /healthz HTTP/1.1\r\nHo"] * 30]
    assert all(map(is_closed, idle[:10]))
    assert headers_only(service.client.base_url, "/classify", OTHER | {"Content-Length": 0}) == 422
    upload.sendall(grey(3))
    assert b" 200 " in upload.recv(4096)


@in_memory
def test_a_connection_that_asks_for_nothing_is_closed_but_one_that_waits_is_not(start, connect, monkeypatch):
    service = start(api_keys="busy")
    waiting = service.pool.submit(service.client.post, "/classify", content=grey(1), headers=BUSY)
    eventually(lambda: service.engine.batches)
    endless_head = connect(service.client)
    with pytest.raises(ConnectionError):
        endless_head.sendall(b"GET / HTTP/1.1\r\nHost: x\r\nFiller: " + b"a" * 2**25)
    monkeypatch.setattr(connections, "FIRST_REQUEST_S", 0.3)
    monkeypatch.setattr(connections, "KEEP_ALIVE_S", 0.3)
    probe = b"GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n"
    refused_upload = head(1000).replace(b"busy", b"none")
    idle = [connect(service.client, sent) for sent in (b"", probe[:20], probe + probe[:20], refused_upload)]
    assert all(map(is_closed, idle))
    service.engine.go.set()
    assert waiting.result().is_success


@pytest.mark.parametrize("large", [False, True])
def test_one_accounts_slow_images_hold_up_no_other_account(large):
    busy, other = (Caller(Role.CALLER, name, name) for name in ("busy", "other"))
    release, started = threading.Event(), []

    def slow(allow_large):
        if large and not allow_large:
            raise LargeImage
        started.append(1)
        release.wait(20)

    async def mixed(codecs):
        tasks = [asyncio.create_task(codecs.decode(busy, slow)) for _ in range(30)]
        while not started:
            await asyncio.sleep(0.01)
        for task in tasks[:10]:  # Hanging up frees no thread.
            task.cancel()
        await asyncio.wait_for(codecs.decode(other, lambda _: None), 10)
        running = len(started)
        release.set()
        await asyncio.wait(tasks)
        return running

    assert asyncio.run(mixed(Codecs())) <= (1 if large else 8)


@given(st.integers(4, 300), st.lists(st.sampled_from("abcde"), max_size=900))
def test_shares_are_bounded_and_a_lone_account_gets_the_capacity(capacity, takers):
    shares, held = Shares(lambda: capacity), []
    for account in ["first"] * (capacity + 5) + ["second", *takers]:
        with suppress(ServiceError):
            shares.take(account)
            held.append(account)
    assert (held.count("first"), held.count("second")) == (capacity, 1)
    assert len(held) < 2 * capacity


@pytest.mark.parametrize("seed", range(20))
def test_no_turn_is_lost_or_given_twice_whoever_leaves(seed):
    rng, holding, turns = random.Random(seed), [], Turns(total=lambda: 3, each=lambda: 2)

    async def use(party):
        async with turns.turn(party):
            holding.append(party.account)
            try:
                assert len(holding) <= 3 and holding.count(party.account) <= 2
                await asyncio.sleep(0)
            finally:
                holding.remove(party.account)

    async def crowd():
        tasks = [asyncio.create_task(use(Party(rng.choice("abc"), rng.random() < 0.5))) for _ in range(60)]
        for task in rng.sample(tasks, 30):
            await asyncio.sleep(0)
            task.cancel()
        await asyncio.wait(tasks, timeout=10)
        assert all(task.cancelled() or task.result() is None for task in tasks)
        for account in "aab":
            await asyncio.wait_for(turns.take(Party(account)), 10)

    asyncio.run(crowd())


def test_a_window_opens_for_quick_workers_and_closes_for_slow_ones():
    window = Window(lambda: 256)

    def size_after(waited_s, ran_s, held_back):
        window.turns.waiting = held_back
        for _ in range(1000):
            window.adapt(waited_s, ran_s)
        return window.size()

    assert size_after(0.01, 0.01, held_back=0) == FIRST_SIZE
    assert size_after(0.01, 0.01, held_back=1) == 192
    assert size_after(1, 0.01, held_back=1) == MIN_SIZE
    assert size_after(1, 2, held_back=1) == 192, "a slow purifier is not a long queue"
