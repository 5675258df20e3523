"""A load generator. It shares its cores with the service, so it speaks only as much HTTP as it must."""

import asyncio
import itertools
import json
import re
import threading
import time
from collections import Counter
from typing import NamedTuple

import uvloop

HANG_S = 60


class Answer(NamedTuple):
    image: int
    status: int  # 0 if the connection broke, or hung.
    seconds: float
    at: float
    outcome: object  # The class and its confidence, or a problem's code.
    request_id: bytes
    retry_after: bool


class Load:
    """Sends `images` in turn on `clients` connections, until the block ends or `total` have been sent.

    With a `rate`, requests go out on a schedule. With none, each goes when its connection's last one is answered.
    """

    def __init__(self, port, key, images, clients=8, total=None, rate=None):
        head = f"POST /classify HTTP/1.1\r\nHost: trial\r\nAuthorization: Bearer {key}\r\nContent-Length: %d\r\n\r\n"
        self.requests = [head.encode() % len(image) + image for image in images]
        self.port, self.clients, self.rate = port, clients, rate
        self.numbers = iter(range(total)) if total else itertools.count()
        self.answers = []
        self.thread = threading.Thread(target=lambda: uvloop.run(self._run()))

    def __enter__(self):
        self.thread.start()
        return self

    def __exit__(self, *_):
        self.numbers = iter(())
        self.thread.join()

    def finish(self):
        with self:
            self.thread.join()
        return self

    def statuses(self):
        return dict(Counter(answer.status for answer in self.answers))

    def between(self, start, end):
        return [answer for answer in self.answers if start <= answer.at < end]

    async def _run(self):
        self.started = time.monotonic()
        await asyncio.gather(*(self._client() for _ in range(self.clients)))

    async def _client(self):
        writer = None
        while (number := next(self.numbers, None)) is not None:
            if self.rate and (wait := self.started + number / self.rate - time.monotonic()) > 0:
                await asyncio.sleep(wait)
            image, sent = number % len(self.requests), time.monotonic()
            try:
                async with asyncio.timeout(HANG_S):
                    if not writer:
                        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
                    writer.write(self.requests[image])
                    head = (await reader.readuntil(b"\r\n\r\n")).lower()
                    body = json.loads(await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1])))
                status, request_id = int(head[9:12]), body["request_id"].encode()
                outcome = (body["class_id"], body["confidence"]) if status == 200 else body["code"]
            except (OSError, EOFError, ValueError) as error:
                head, status, request_id, outcome = b"connection: close", 0, b"", repr(error)
            now = time.monotonic()
            self.answers.append(Answer(image, status, now - sent, now, outcome, request_id, b"retry-after" in head))
            if writer and b"connection: close" in head:
                writer = writer.close()
        if writer:
            writer.close()
