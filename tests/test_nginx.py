"""The shipped nginx configuration, in front of stand-ins for the gateways that record what reaches them."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
from puppet import in_process
from trials.cluster import start_nginx

from pixrinse.workers.runtime.settings import Settings

from services import Deployment, free_port, headers_only, problem


class StandIn(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.seen.append((self.path, self.headers["X-Forwarded-Prefix"]))
        if self.path == "/no-key":
            self.send_error(401)
            return
        self.rfile.read(int(self.headers["Content-Length"]))
        if not self.path.endswith("/deadly"):  # That one gets its connection closed, as by a crash.
            self.send_response(204)
            self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def seen():
    return []


@pytest.fixture
def proxy(tmp_path, seen):
    def stand_in():
        server = deployment.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), StandIn))
        server.seen = seen
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        deployment.callback(server.shutdown)
        return server.server_port

    def proxy(both_up=True, prefix=False):
        port = free_port()
        start_nginx(deployment, port, [stand_in() if both_up else free_port(), stand_in()], prefix)
        return deployment.enter_context(httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=30))

    with Deployment(tmp_path) as deployment:
        yield proxy


@pytest.mark.parametrize("path", ["/deadly", "/admin/deadly"])
def test_a_request_that_kills_one_gateway_does_not_reach_the_other(proxy, seen, path):
    problem(proxy().post(path, content=b"image"), 503, "not_ready")
    assert seen == [(path, None)]


def test_a_gateway_that_is_down_costs_no_request(proxy):
    http = proxy(both_up=False)
    assert {http.post("/classify", content=bytes(size)).status_code for size in [1, 2**21] * 3} == {204}


def test_a_caller_without_a_key_is_refused_before_sending_its_upload(proxy):
    assert headers_only(proxy().base_url, "/no-key", {"Content-Length": 2**26}) == 401


def test_only_nginx_says_what_the_prefix_is(proxy, seen):
    http = proxy(prefix=True)
    for path in ("/ml/classify?purifier=none", "/classify", "/mlx/classify"):
        assert http.post(path, content=b"image", headers={"X-Forwarded-Prefix": "/chosen"}).status_code == 204
    assert seen == [("/classify?purifier=none", "/ml"), ("/classify", None), ("/mlx/classify", None)]
    assert http.get("/ml").headers["location"] == "/ml/"
    assert http.get("/ml/metrics").status_code == 403


def test_a_real_gateways_early_refusal_reaches_a_caller_who_goes_on_sending(tmp_path, profile):
    with Deployment(tmp_path) as deployment:
        gateway = in_process(deployment, Settings(home=tmp_path, api_keys=["key"]), profile, None).client.base_url
        port = free_port()
        start_nginx(deployment, port, [gateway.port] * 2)
        for size in [1, 2**20, 2**24] * 3:
            problem(
                httpx.post(f"http://127.0.0.1:{port}/classify", content=bytes(size), timeout=60), 401, "unauthorized"
            )
