"""What passes between a decoding process and its parent: a JSON header, then bytes. Nothing is unpickled."""

import struct
from typing import IO

from pydantic import BaseModel

from pixrinse.models.geometry import Geometry

LENGTHS = struct.Struct("<IQ")  # Of the header, and of the bytes.
PIPE_BYTES = 2**19  # With pipes and buffers this large, an ordinary file or its pixels pass in one write.


class Request(BaseModel):
    """Comes with a file. With neither `geometry` nor `max_side`, it asks only for the image's size."""

    geometry: Geometry | None = None
    max_side: int | None = None


class Answer(BaseModel):
    """Comes with the RGB pixels, if there are any."""

    size: tuple[int, int] = (0, 0)
    error: tuple[str, str] | None = None  # A CallerError's code and message.
    large: bool = False  # The image is large, and the process awaits a byte that says whether to go on.
    last: bool = False  # The process ends after this answer.


GO_ON, GIVE_UP = b"y", b"n"


def send(pipe: IO[bytes], header: BaseModel, body: bytes = b"") -> None:
    text = header.model_dump_json().encode()
    pipe.write(LENGTHS.pack(len(text), len(body)) + text)
    pipe.write(body)
    pipe.flush()


def receive(pipe: IO[bytes]) -> tuple[bytes, bytes]:
    """A header and its bytes, or an EOFError if the other end has gone."""
    header_length, body_length = LENGTHS.unpack(read_exactly(pipe, LENGTHS.size))
    return read_exactly(pipe, header_length), read_exactly(pipe, body_length)


def read_exactly(pipe: IO[bytes], length: int) -> bytes:
    data = pipe.read(length)
    if len(data) < length:
        raise EOFError
    return data
