"""Redis as managed services run it: with a replica that takes over, RESP3, an ACL user, or as a cluster."""

import socket
import threading
from contextlib import suppress

import pytest
from puppet import Puppet, grey, in_process

from pixrinse.app.gateway.server import redis_dispatcher
from pixrinse.models.errors import SetupError
from pixrinse.workers.inference import work
from pixrinse.workers.queue.redis.connection import check_server
from pixrinse.workers.queue.redis.inbox import RedisInbox
from pixrinse.workers.queue.redis.wire import Keys
from pixrinse.workers.runtime.lifecycle import Pulse
from pixrinse.workers.runtime.settings import Settings

from services import Deployment, eventually, free_port

LEAST_ACL = "ACL SETUSER pixrinse on >hush ~pixrinse:* ~rq:* &rq:* +@all -@dangerous +info"


@pytest.fixture
def stack(tmp_path):
    with Deployment(tmp_path) as stack:
        yield stack


def serve(stack, profile, url, **options):
    engine = Puppet()
    engine.go.set()
    return in_process(stack, Settings(home=stack.folder, redis_url=url, **options), profile, engine)


class Endpoint:
    """Stands for a managed service's address. New connections go to `primary`, and open ones stay where they are."""

    def __init__(self, stack, primary):
        self.primary = primary
        self._listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        stack.callback(self._listener.shutdown, socket.SHUT_RDWR)
        self.url = f"redis://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                server = socket.create_connection(("127.0.0.1", self.primary))
                for ends in [(client, server), (server, client)]:
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source, sink):
        with suppress(OSError), source:
            while data := source.recv(2**18):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)


def test_service_returns_after_the_primary_and_its_replica_swap(stack, profile):
    servers = {}
    for _ in range(2):
        stack.start_redis(options=("--save", "", "--repl-diskless-sync-delay", "0"))
        servers[stack.redis_port] = stack.redis
    old, new = servers
    servers[new].replicaof("127.0.0.1", old)
    eventually(lambda: servers[new].info()["master_link_status"] == "up")
    endpoint = Endpoint(stack, old)
    service = serve(stack, profile, endpoint.url)
    outcomes, done = [], threading.Event()
    stack.callback(done.set)

    def call(level):
        while not done.wait(0.02):
            answer = service.client.post("/classify", content=grey(level)).json()
            outcomes.append("right" if answer.get("class_id") == level else answer.get("status"))

    callers = [service.pool.submit(call, level) for level in range(4)]
    eventually(lambda: len(outcomes) > 12)
    servers[new].replicaof("NO", "ONE")
    endpoint.primary = new
    servers[old].replicaof("127.0.0.1", new)
    swapped_at = len(outcomes)
    eventually(lambda: outcomes[swapped_at + 4 :][-20:] == ["right"] * 20, 10)
    done.set()
    for caller in callers:
        caller.result(10)
    assert set(outcomes) <= {"right", 503}
    assert servers[old].info()["role"] == "slave"


@pytest.mark.parametrize("protocol", [2, 3])
def test_a_user_with_the_least_rights_is_served_in_either_protocol(stack, profile, protocol):
    stack.start_redis()
    stack.redis.execute_command(LEAST_ACL)
    stack.redis.execute_command("ACL SETUSER default off")
    url = f"redis://pixrinse:hush@127.0.0.1:{stack.redis_port}/1?protocol={protocol}"
    client = serve(stack, profile, url, rate_limit=2, admin_token="admin").client
    answers = [client.post("/classify", content=grey(7)).json() for _ in range(3)]
    assert [answer.get("class_id", answer.get("code")) for answer in answers] == [7, 7, "rate_limited"]
    assert client.get("/admin/dead-letters", headers={"Authorization": "Bearer admin"}).json() == []
    assert [entry for entry in stack.redis.acl_log() if entry["username"] == "pixrinse"] == []


@pytest.mark.parametrize("path", ["", "/1", "?protocol=2"])
def test_a_cluster_is_refused_by_name(stack, profile, path):
    stack.start_redis(options=("--save", "", "--cluster-enabled", "yes", "--cluster-port", str(free_port())))
    url = stack.settings["redis_url"] + path
    with pytest.raises(SetupError, match="Redis Cluster"):
        redis_dispatcher(Settings(home=stack.folder, redis_url=url), profile)
    with pytest.raises(SetupError, match="Redis Cluster"):
        RedisInbox(url, Keys(profile))


def test_a_worker_that_has_lost_redis_fails_its_probe_until_it_is_back(stack, profile):
    server, path, stop = stack.start_redis(), stack.folder / "pulse", threading.Event()
    inbox = RedisInbox(stack.settings["redis_url"], Keys(profile))
    worker = threading.Thread(target=work, args=(Puppet(), inbox, stop, Pulse(path)))
    worker.start()
    try:
        eventually(path.exists)
        server.stop()
        eventually(lambda: not path.exists())
        check_server(stack.settings["redis_url"])  # A process may start meanwhile.
        stack.start_redis(stack.redis_port)
        eventually(path.exists)
    finally:
        stop.set()
        worker.join()
