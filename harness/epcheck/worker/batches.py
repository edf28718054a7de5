"""Batches: several requests in one message, sent while the worker may still be busy.

The worker replies to each request as soon as it is done, so that a crash names its phase. The
harness may read the reply much later, so the worker itself times the request and cuts off its part
of the log. Both follow the reply as a trailer.
"""

from __future__ import annotations

import io
import os
import struct
import time
from collections.abc import Callable, Iterator, Sequence
from typing import IO

from epcheck.records.messages import Request
from epcheck.worker import wire

_TRAILER = struct.Struct("<dQ")
"""A request's seconds, and the size of the log that follows."""
_STDERR = 2


def encode(requests: Sequence[Request]) -> bytes:
    """Encodes requests as one message."""
    # As bytes, so that the worker can leave narrow types as bits: ml_dtypes is slow to import.
    return b"".join(wire.encode(b"".join(wire.encode(list(requests)))))


def replies(
    batch: bytes, execute: Callable[[Request], tuple[wire.Frames, bool]]
) -> Iterator[wire.Frames]:
    """Executes a batch up to the first request that raises. Yields each reply and its trailer."""
    for request in wire.receive(io.BytesIO(batch), typed=False):
        started = time.monotonic()
        frames, succeeded = execute(request)
        seconds = time.monotonic() - started
        log = _take_log()
        yield [*frames, _TRAILER.pack(seconds, len(log)), log]
        if not succeeded:
            return


def receive_trailer(stream: IO[bytes]) -> tuple[float, bytearray]:
    """Reads the seconds and the log that follow a reply."""
    seconds, size = _TRAILER.unpack(wire.read(stream, _TRAILER.size))
    return seconds, wire.read(stream, size)


def _take_log() -> bytes:
    """Reads and empties the worker's log, which is the file behind its standard error."""
    size = os.fstat(_STDERR).st_size
    if not size:
        return b""
    os.lseek(_STDERR, 0, os.SEEK_SET)
    log = os.read(_STDERR, size)
    os.lseek(_STDERR, 0, os.SEEK_SET)
    os.ftruncate(_STDERR, 0)
    return log
