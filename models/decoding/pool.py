"""Keeps decoding processes, one for each thread that is decoding, and replaces those that end."""

import atexit
import logging
import os
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from contextlib import suppress

from pixrinse.models.decoding.formats import too_costly, unreadable
from pixrinse.models.decoding.messages import GIVE_UP, GO_ON, PIPE_BYTES, Answer, Request, receive, send
from pixrinse.models.errors import CallerError, ServiceError

log = logging.getLogger(__name__)

COMMAND = [sys.executable, "-P", "-m", "pixrinse.models.decoding.child"]
ENVIRONMENT = {
    # Address space that is only reserved still counts against the memory limit.
    "MALLOC_ARENA_MAX": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # An ordinary image then reuses the last one's memory, which saves its page faults.
    "MALLOC_MMAP_THRESHOLD_": str(4 * 2**20),
    "MALLOC_TRIM_THRESHOLD_": str(16 * 2**20),
    "PYTHONWARNINGS": "ignore",
}
SECRETS = ("PIXRINSE_", "AWS_", "HF_")  # Prefixes of variables that the codecs have no need to see.
IDLE_S = 60
OUT_OF_TIME = (1,) if sys.platform == "win32" else (-signal.SIGPROF, -signal.SIGALRM)  # Exit statuses.
KILLED = -9


class LargeImage(Exception):
    """The image was not decoded, because it is large and the caller has its own queue for those."""


class Decoder:
    """One child process, used by one thread at a time."""

    def __init__(self) -> None:
        environment = {name: value for name, value in os.environ.items() if not name.upper().startswith(SECRETS)}
        try:
            self.process = subprocess.Popen(
                COMMAND, PIPE_BYTES, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment | ENVIRONMENT
            )
        except OSError as error:
            raise _cannot_start(error.strerror) from error
        assert self.process.stdin and self.process.stdout
        self.requests, self.answers = self.process.stdin, self.process.stdout
        self.used_at = time.monotonic()
        try:
            self.answer()
        except EOFError:
            raise _cannot_start(f"its exit status was {self.close()}") from None

    def answer(self) -> tuple[Answer, bytes]:
        header, rgb = receive(self.answers)
        return Answer.model_validate_json(header), rgb

    def answer_after(self, decision: bytes) -> tuple[Answer, bytes]:
        self.requests.write(decision)
        self.requests.flush()
        return self.answer()

    def close(self) -> int:
        """Ends the process, and gives its exit status."""
        self.process.kill()
        self.answers.close()
        with suppress(OSError):
            self.requests.close()
        return self.process.wait()


class Decoders:
    def __init__(self) -> None:
        self._forget()

    def run(self, request: Request, data: bytes, *, allow_large: bool = True) -> tuple[Answer, bytes]:
        """Sends a file to an idle process, or a new one. Large images wait for one another."""
        for is_last_try in (False, True):
            decoder = self._take()
            try:
                answer, rgb, was_large = self._ask(decoder, request, data, allow_large)
                break
            except EOFError, OSError:
                status = decoder.close()
                if status != KILLED or is_last_try:  # A process may be killed for what another one did.
                    self._replace()
                    raise _fault(status, data) from None
            except BaseException:
                decoder.close()
                raise
        if answer.last:
            decoder.close()
        else:
            self._put_back(decoder)
        if answer.error:
            if answer.last:
                self._replace()
            raise CallerError(*answer.error)
        if was_large and not allow_large:
            raise LargeImage
        return answer, rgb

    def warm(self) -> None:
        """Starts a process, so that the first image need not wait for one."""
        self._put_back(self._take())

    def close(self) -> None:
        with self._lock:
            while self._idle:
                self._idle.pop().close()

    def _ask(self, decoder: Decoder, request: Request, data: bytes, allow_large: bool) -> tuple[Answer, bytes, bool]:
        """The answer, its pixels, and whether the image was large."""
        send(decoder.requests, request, data)
        answer, rgb = decoder.answer()
        if not answer.large:
            return answer, rgb, False
        if not allow_large:
            return *decoder.answer_after(GIVE_UP), True
        with self._large_turn:
            return *decoder.answer_after(GO_ON), True

    def _replace(self) -> None:
        """The sender of a file that cost a process waits for the new one. Or other callers would, again and again."""
        with suppress(ServiceError):
            self._put_back(Decoder())

    def _take(self) -> Decoder:
        with self._lock:
            while self._idle:
                decoder = self._idle.pop()
                if decoder.process.poll() is None:
                    return decoder
                decoder.close()
        return Decoder()

    def _put_back(self, decoder: Decoder) -> None:
        decoder.used_at = time.monotonic()
        with self._lock:
            self._idle.append(decoder)
            if self._idle[0].used_at < decoder.used_at - IDLE_S:
                self._idle.popleft().close()

    def _forget(self) -> None:
        """Starts with no process. A fork must not share its parent's."""
        self._idle: deque[Decoder] = deque()  # The most recently used is last.
        self._lock = threading.Lock()
        self._large_turn = threading.Lock()


def _fault(status: int, data: bytes) -> CallerError:
    """The error for a file whose process ended with `status`."""
    if status in OUT_OF_TIME:
        return too_costly("time")
    if status == KILLED:
        log.warning("A decoding process was killed twice on one image. This machine may be short of memory.")
        return too_costly("memory")
    log.warning("A codec crashed, with exit status %d", status)
    return unreadable(data)


def _cannot_start(reason: str | None) -> ServiceError:
    log.error("A decoding process did not start: %s", reason)
    return ServiceError("decoder_unavailable", f"A decoding process did not start: {reason}.")


decoders = Decoders()
atexit.register(decoders.close)
if sys.platform != "win32":
    os.register_at_fork(after_in_child=decoders._forget)
