"""Several requests in one message, sent while the worker may still be busy with earlier ones.

Each is answered as soon as it is done, so that a crash names its phase. The harness may read the
answer much later, so the worker itself cuts off the request's piece of the log, and times it.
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

_ACCOUNT = struct.Struct("<dQ")
_STDERR = 2


def encode(requests: Sequence[Request]) -> bytes:
    # As bytes, so that the worker can leave narrow types as bits: ml_dtypes is slow to import.
    return b"".join(wire.encode(b"".join(wire.encode(list(requests)))))


def answers(
    batch: bytes, answer: Callable[[Request], tuple[wire.Frames, bool]]
) -> Iterator[wire.Frames]:
    """Up to the first request that raises."""
    for request in wire.receive(io.BytesIO(batch), typed=False):
        started = time.monotonic()
        frames, went_well = answer(request)
        seconds = time.monotonic() - started
        log = _take_log()
        yield [*frames, _ACCOUNT.pack(seconds, len(log)), log]
        if not went_well:
            return


def receive_account(stream: IO[bytes]) -> tuple[float, str]:
    """The seconds and the log that follow each reply."""
    seconds, size = _ACCOUNT.unpack(wire.read(stream, _ACCOUNT.size))
    return seconds, wire.read(stream, size).decode(errors="replace")


def _take_log() -> bytes:
    size = os.fstat(_STDERR).st_size
    if not size:
        return b""
    os.lseek(_STDERR, 0, os.SEEK_SET)
    log = os.read(_STDERR, size)
    os.lseek(_STDERR, 0, os.SEEK_SET)
    os.ftruncate(_STDERR, 0)
    return log
