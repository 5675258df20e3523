"""Unpacks a compressed request a piece at a time, so that the limits can be applied to its unpacked size."""

import asyncio
import zlib

from starlette.types import Message, Receive

from pixrinse.models.errors import CallerError

ENCODINGS = (b"gzip", b"x-gzip", b"deflate")
GZIP_OR_ZLIB = zlib.MAX_WBITS | 32
PIECE_BYTES = 2**18
MAX_MEMBERS = 10_000  # A gzip file may be several joined together.


def unpacking(receive: Receive, content_encoding: bytes, max_packed_bytes: int) -> Receive:
    """A `receive` that gives the body as it was before compression."""
    encoding = content_encoding.strip().lower()
    if encoding in (b"", b"identity"):
        return receive
    if encoding not in ENCODINGS:
        raise CallerError("unsupported_encoding", "Content-Encoding may be gzip or deflate.")
    return _Unpacker(receive, max_packed_bytes).receive


class _Unpacker:
    def __init__(self, receive: Receive, max_packed_bytes: int) -> None:
        self._receive = receive
        self._bytes_left = max_packed_bytes
        self._stream = zlib.decompressobj(GZIP_OR_ZLIB)
        self._members = 1
        self._packed = b""
        self._more_to_come = True
        self._ended = False

    async def receive(self) -> Message:
        if self._ended:
            return await self._receive()
        if self._packed or not self._more_to_come:
            await asyncio.sleep(0)  # A small upload can unpack to a great deal. Other requests go on meanwhile.
        else:
            message = await self._receive()
            if message["type"] != "http.request":
                return message
            self._packed, self._more_to_come = message.get("body", b""), message.get("more_body", False)
            self._bytes_left -= len(self._packed)
        piece = self._unpack()
        if not (self._more_to_come or self._packed):
            self._ended = self._stream.eof
            if not (self._ended or piece):
                raise CallerError("bad_request", "The compressed body is truncated.")
        return {"type": "http.request", "body": piece, "more_body": not self._ended}

    def _unpack(self) -> bytes:
        if self._stream.eof:
            if not self._packed:
                return b""
            self._stream = zlib.decompressobj(GZIP_OR_ZLIB)
            self._members += 1
        if self._bytes_left < 0 or self._members > MAX_MEMBERS:
            raise CallerError("upload_too_large", "The compressed upload is over the size limit.")
        try:
            piece = self._stream.decompress(self._packed, PIECE_BYTES)
        except zlib.error:
            raise CallerError("bad_request", "The body is not compressed as its Content-Encoding says.") from None
        self._packed = self._stream.unused_data if self._stream.eof else self._stream.unconsumed_tail
        return piece
