"""Real processes on loopback, for tests to call."""

import itertools
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import pytest
import redis

ROOT = Path(__file__).parents[1]
CAT = (ROOT / "models/samples/cat.jpg").read_bytes()
COFFEE = (ROOT / "models/samples/coffee.jpg").read_bytes()
CATS = {281, 282, 285}
ESPRESSO = 967
ADMIN = {"Authorization": "Bearer admin-token"}  # Give a copy to tritonclient, which adds to it.
PIXRINSE = [str(Path(sys.executable).with_name("pixrinse"))]
PORTS = itertools.count(10_000 + os.getpid() % 100 * 200)


def lacking(what):
    """Outside CI a test may go without a program or the shared data. In CI it may not."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"This test needs {what}.")


def program(name):
    return shutil.which(name) or shutil.which(name, path="/usr/sbin") or lacking(f"the program {name}")


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)
    return result


def free_port():
    """From below the range that the kernel hands out, so that no outgoing connection takes it during a restart."""
    while True:
        with suppress(OSError), socket.create_server(("127.0.0.1", port := next(PORTS))):
            return port


def environment(**settings):
    """Lower-case names are pixrinse settings. Upper-case names are passed as they are."""
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("PIXRINSE_")}
    return inherited | {k if k.isupper() else f"PIXRINSE_{k.upper()}": str(v) for k, v in settings.items()}


def run(*arguments, **settings):
    command = [*PIXRINSE, *map(str, arguments)]
    return subprocess.run(command, env=environment(**settings), capture_output=True, text=True, timeout=600)


class Process:
    def __init__(self, command, log, env):
        self.log = log
        with log.open("a") as output:
            self.popen = subprocess.Popen(command, stdout=output, stderr=subprocess.STDOUT, env=env, cwd=log.parent)

    def wait_for(self, pattern, seconds=300):
        def found():
            ended = self.popen.poll() is not None
            match = re.search(pattern, self.log.read_text())
            assert match or not ended, self.log.read_text()
            return match

        return eventually(found, seconds)

    @property
    def url(self):
        return self.wait_for(r'Listening on ([^\s"]+)')[1]

    def kill(self):
        self.popen.kill()
        self.popen.wait()

    def stop(self):
        self.popen.terminate()
        try:
            return self.popen.wait(15)
        finally:
            self.popen.kill()


class Deployment(ExitStack):
    """Starts processes, and ends them all on exit."""

    def __init__(self, folder, **settings):
        super().__init__()
        self.folder = folder
        self.settings = {"home": folder / "home", "admin_token": "admin-token", "drain_s": 0} | settings
        self.processes = []
        self._numbers = itertools.count()

    def spawn(self, command, **settings):
        process = Process(command, self.folder / f"{next(self._numbers)}.log", environment(**self.settings | settings))
        self.processes.append(process)
        self.callback(process.stop)
        return process

    def start(self, command, *options, **settings):
        port = ["--port", "0"] if command in ("serve", "gateway") else []
        return self.spawn([*PIXRINSE, command, *port, *options], **settings)

    def start_redis(self, port=None, options=("--save", ""), password=""):
        self.redis_port = port = port or free_port()
        process = self.spawn([program("redis-server"), "--bind", "127.0.0.1", "--port", str(port), *options])
        process.wait_for("Ready to accept")
        self.settings["redis_url"] = f"redis://:{password}@127.0.0.1:{port}"
        self.redis = self.enter_context(redis.Redis.from_url(self.settings["redis_url"]))
        return process

    def client(self, *gateways, ready=True):
        """Each request goes to the next gateway, as behind a load balancer."""
        urls = itertools.cycle([httpx.URL(gateway.url) for gateway in gateways])

        def balance(request):
            request.url = request.url.copy_with(port=next(urls).port)

        client = httpx.Client(base_url=gateways[0].url, timeout=120, event_hooks={"request": [balance]})
        for gateway in gateways if ready else []:
            eventually(lambda g=gateway: g.wait_for("") and httpx.get(f"{g.url}/readyz", timeout=30).is_success, 600)
        return self.enter_context(client)


def problem(response, status, code):
    assert response.headers["content-type"] == "application/problem+json"
    body = response.json()
    assert (response.status_code, body["status"], body["code"]) == (status, status, code), body
    assert body["request_id"] == response.headers["x-request-id"]
    return body["detail"]


def headers_only(url, path, headers):
    """The status of a POST whose body is never sent. It would time out if the gateway waited for the body."""
    url = httpx.URL(url)
    lines = [f"POST {path} HTTP/1.1", "Host: localhost", *(f"{key}: {value}" for key, value in headers.items())]
    with socket.create_connection((url.host, url.port), timeout=10) as connection:
        connection.sendall("\r\n".join([*lines, "", ""]).encode())
        return int(connection.recv(4096).split()[1])
