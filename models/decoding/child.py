"""A decoding process. It answers requests from its standard input until that closes."""

import os
import signal
import sys
from contextlib import suppress
from typing import IO

import pi_heif
from PIL import AvifImagePlugin, Image

from pixrinse.models.decoding import limits, pictures
from pixrinse.models.decoding.formats import MAX_CAMERA_PIXELS, opened, too_costly
from pixrinse.models.decoding.messages import GO_ON, PIPE_BYTES, Answer, Request, read_exactly, receive, send
from pixrinse.models.errors import CallerError

MAX_GROWTH = 96 * limits.MB  # A process that has kept this much ends, to give it back.
NICENESS = 3  # A codec has several threads. At full priority, they would starve the engine that others wait for.


class Child:
    def __init__(self, requests: IO[bytes], answers: IO[bytes]) -> None:
        self._requests = requests
        self._answers = answers
        self._memory = limits.ProcessMemory()

    def serve(self) -> None:
        send(self._answers, Answer())  # It is ready.
        while True:
            answer, rgb = self._answer_next()
            answer.last = self._memory.growth() > MAX_GROWTH
            send(self._answers, answer, rgb)
            if answer.last:
                return

    def _answer_next(self) -> tuple[Answer, bytes]:
        header, data = receive(self._requests)
        try:
            return self._decode(Request.model_validate_json(header), data)
        except CallerError as error:
            return Answer(error=(error.code, error.message)), b""
        except MemoryError:
            return Answer(error=too_costly("memory").args), b""
        finally:
            limits.limit_time(0)
            self._memory.limit(None)

    def _decode(self, request: Request, data: bytes) -> tuple[Answer, bytes]:
        self._allow(limits.header_allowance(data))
        with opened(data) as image:
            if not (request.geometry or request.max_side):
                return Answer(size=image.size), b""
            if limits.is_large(image, data) and not self._may_go_on():
                return Answer(), b""
            self._allow(limits.pixel_allowance(image, data))
            if request.geometry:
                picture = pictures.square(image, request.geometry)
            else:
                picture = pictures.whole(image, request.max_side or 0)
            return Answer(size=picture.size), picture.tobytes()

    def _allow(self, allowance: limits.Allowance) -> None:
        limits.limit_time(allowance.seconds)
        self._memory.limit(allowance.memory)

    def _may_go_on(self) -> bool:
        limits.limit_time(0)
        send(self._answers, Answer(large=True))
        return read_exactly(self._requests, 1) == GO_ON


def main() -> None:
    # A signal to the whole process group is for the parent, which may still have requests to finish.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    requests, answers = os.fdopen(0, "rb", PIPE_BYTES), os.fdopen(os.dup(1), "wb", PIPE_BYTES)
    if sys.platform == "linux":
        import fcntl
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A core dump would keep the upload.
        with suppress(OSError):  # Some sandboxes forbid it.
            os.nice(NICENESS)
        for pipe in (requests, answers):
            with suppress(OSError):
                fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
    for stream in (1, 2):  # Codecs print what they find in damaged files.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)

    Image.MAX_IMAGE_PIXELS = MAX_CAMERA_PIXELS
    threads = min(limits.CODEC_THREADS, os.cpu_count() or 1)
    AvifImagePlugin.DEFAULT_MAX_THREADS = pi_heif.options.DECODE_THREADS = threads
    with suppress(EOFError, BrokenPipeError):
        Child(requests, answers).serve()


if __name__ == "__main__":
    main()
