"""Reads a worker's reply, unless it would harm the harness."""

from typing import IO

from epcheck.processes import memory
from epcheck.records.messages import Reply
from epcheck.worker import wire

_ALWAYS_FITS = 64 << 20
_SHARE = 0.25
"""Of the free memory. Comparing outputs takes several copies of them."""
_PYTHON_BYTES_PER_JSON_BYTE = 8
_BEYOND_ANY_REPLY = 1 << 48


class ReplyRefusedError(Exception):
    """What the worker did, as in "sent a garbled reply"."""


def receive(stream: IO[bytes]) -> Reply:
    try:
        reply = wire.receive(stream, admit=_admit)
    except (ValueError, TypeError, LookupError, RecursionError, MemoryError) as error:
        raise ReplyRefusedError(
            f"sent a reply that can't be read ({type(error).__name__})"
        ) from error
    if not isinstance(reply, Reply):
        raise ReplyRefusedError("sent a garbled reply")
    return reply


def _admit(outline_bytes: int, tensor_bytes: int) -> None:
    size = _PYTHON_BYTES_PER_JSON_BYTE * outline_bytes + tensor_bytes
    if size > _BEYOND_ANY_REPLY:  # native code has written to the wrong descriptor
        raise ReplyRefusedError("sent a garbled reply")
    if size > _ALWAYS_FITS and size > (most := _SHARE * min(memory.room(), memory.worker_limit())):
        sent, fits = memory.in_gib(size), memory.in_gib(most)
        raise ReplyRefusedError(f"sent a reply of {sent}, where there is memory for {fits},")
