"""Tells an evaluator that can't compute a node from a machine that has run out of memory.

The first is skipped. The second must end the evaluation, or the answer would depend on the machine.
"""

import contextlib
import math
import re
from collections.abc import Iterator

_NO_MEMORY = re.compile(
    r"Failed to allocate|bad_alloc|[Oo]ut of memory|Cannot allocate memory|failed to map segment"
    r"|pthread_create failed|can't start new thread|Resource temporarily unavailable"
)
_REQUESTED_BYTES = re.compile(r"requested buffer of size (\d+)")
_IMPOSSIBLE_SIZE = 1 << 40
"""An evaluator that asks for this much has misread a size, and would do so on every machine."""


class OutOfMemory(BaseException):
    """Ends the evaluation for lack of memory. No `except Exception` catches it."""


def stop_if_out_of_memory(error: BaseException) -> None:
    """Raises OutOfMemory if lack of memory caused `error`. onnx.reference wraps its exceptions."""
    cause: BaseException | None = error
    while cause is not None:
        no_memory = isinstance(cause, MemoryError) or _NO_MEMORY.search(str(cause))
        if no_memory and _requested_size(cause) < _IMPOSSIBLE_SIZE:
            raise OutOfMemory(str(cause)) from error
        cause = cause.__cause__ or cause.__context__


@contextlib.contextmanager
def ignoring_source_errors() -> Iterator[None]:
    """Suppresses an evaluator's exception, unless a lack of memory caused it."""
    try:
        yield
    except Exception as error:
        stop_if_out_of_memory(error)


def _requested_size(error: BaseException) -> int:
    """The size that couldn't be allocated: bytes for ONNX Runtime, elements for numpy, or 0."""
    if match := _REQUESTED_BYTES.search(str(error)):
        return int(match[1])
    return math.prod(getattr(error, "shape", [0]))
