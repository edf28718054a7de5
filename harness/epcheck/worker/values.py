"""Runs a session on values of any ONNX type.

`session.run` can't return the narrow types that numpy lacks, such as bfloat16.
`run_with_ort_values` can, but takes only OrtValues. The first is what users call, so it is used
wherever possible.
"""

from __future__ import annotations

import ctypes
import functools
import math
import re
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import onnxruntime as ort

from epcheck.records.messages import CPU, LOG_FATAL
from epcheck.worker import adapters
from epcheck.worker.narrow_types import BY_ONNX_NAME, Bits, NarrowType


class CannotCarryError(Exception):
    """onnxruntime's Python API can't pass a value in or out. That is not the provider's fault."""

    def __init__(self, what: str) -> None:
        super().__init__(f"onnxruntime's Python API can't carry {what}")


def run(
    session: Any, feeds: Mapping[str, Any], options: Any = None, typed: bool = True
) -> tuple[list[Any], float]:
    """Runs a session. Returns the outputs in graph order, and the seconds of the run alone.

    Without `typed`, outputs of narrow types are `Bits`, which saves importing ml_dtypes.
    """
    call, fed, wrapped = _prepare_call(session, feeds)
    started = time.perf_counter()
    results = list(call(None, fed, options))
    seconds = time.perf_counter() - started
    if wrapped:
        pairs = zip(results, session.get_outputs(), strict=True)
        results = [_unwrap(result, _without_optional(value.type), typed) for result, value in pairs]
    return results, seconds


def run_by_name(
    session: Any, feeds: Mapping[str, Any], options: Any = None, typed: bool = True
) -> tuple[dict[str, Any], float]:
    """Like `run`, but returns the outputs by name."""
    outputs, seconds = run(session, feeds, options, typed)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, outputs, strict=True)), seconds


def as_call(session: Any, feeds: Mapping[str, Any]) -> Callable[[], object]:
    """A function that does nothing but run the session, with the feeds converted beforehand."""
    call, fed, _ = _prepare_call(session, feeds)
    return functools.partial(call, None, fed)


def as_call_by_name(session: Any, feeds: Mapping[str, Any]) -> Callable[[], dict[str, Any]]:
    """Like `as_call`, but the function returns the outputs as `run_by_name` does."""
    call, fed, wrapped = _prepare_call(session, feeds)
    if wrapped:
        return lambda: run_by_name(session, feeds)[0]
    names = [output.name for output in session.get_outputs()]
    return lambda: dict(zip(names, call(names, fed), strict=True))


def _prepare_call(session: Any, feeds: Mapping[str, Any]) -> tuple[Any, dict[str, Any], bool]:
    """Returns the run method to call, its converted feeds, and whether it returns OrtValues."""
    inputs, outputs = session.get_inputs(), session.get_outputs()
    for value in (*inputs, *outputs):
        narrow_in_container = _narrow_type(value.type) and re.search("seq|map", value.type)
        if "sparse" in value.type or narrow_in_container:
            raise CannotCarryError(f"{value.name!r}, a {value.type}")
    for value in inputs:
        if value.type.startswith("map(") and not value.type.endswith("tensor(float))"):
            raise CannotCarryError(f"{value.name!r}, a {value.type}")
    fed = {name: _as_feed(value) for name, value in feeds.items()}
    call = session.run
    if wrapped := any(_narrow_type(value.type) for value in outputs):
        types = {value.name: _without_optional(value.type) for value in inputs}
        fed = {name: _wrap(v, types.get(name, "")) for name, v in fed.items() if v is not None}
        call = session.run_with_ort_values
    return call, fed, wrapped


def as_ort_value(value: Any, type_: str) -> Any:
    """Converts a feed to an OrtValue of the type that onnxruntime writes as `type_`."""
    return _wrap(_as_feed(value), _without_optional(type_))


def from_ort_value(value: Any) -> Any:
    """Converts an OrtValue in host memory to numpy arrays and Python containers."""
    return _unwrap(value, value.data_type())


@functools.cache
def _narrow_type(type_: str) -> NarrowType | None:
    """The narrow element type inside a type such as `seq(tensor(bfloat16))`, if it has one."""
    return BY_ONNX_NAME.get(type_.rstrip(")").rpartition("(")[2].lower())


def _without_optional(type_: str) -> str:
    return re.sub(r"^optional\((.*)\)$", r"\1", type_)


def _as_feed(value: Any) -> Any:
    """Converts a value to what `session.run` takes."""
    if bits := Bits.of(value):
        try:
            return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(bits.packed(), bits.kind.code)
        except (AttributeError, RuntimeError) as error:
            raise CannotCarryError(f"{bits.kind.dtype} in release {ort.__version__}") from error
    if isinstance(value, list):
        return [_as_feed(item) for item in value]
    if not isinstance(value, (np.ndarray, np.generic)):
        return value
    array = np.asarray(value, order="C")
    if array.dtype.kind not in "OUS":
        return array
    # Bytes would silently arrive as "b'...'".
    texts = [item.decode() if isinstance(item, bytes) else item for item in array.ravel().tolist()]
    return np.array(texts, object).reshape(array.shape)


def _wrap(value: Any, type_: str) -> Any:
    """Converts a result of `_as_feed` to an OrtValue."""
    if isinstance(value, ort.OrtValue):
        return value
    if "map(" in type_:
        raise CannotCarryError("a map into a model that returns a type which numpy lacks")
    if isinstance(value, list) and type_.startswith("seq("):
        tensor_type = type_[len("seq(") : -1]
        items = {str(index): _wrap(item, tensor_type) for index, item in enumerate(value)}
        adapter = _adapter_session(adapters.sequence_builder(tensor_type, list(items)))
        return adapter.run_with_ort_values(None, items)[0]
    if value.dtype == object:
        return _adapter_session(adapters.string_constant(value)).run_with_ort_values(None, {})[0]
    return ort.OrtValue.ortvalue_from_numpy(value)


def _unwrap(value: Any, type_: str, typed: bool = True) -> Any:
    """Copies the contents out of an OrtValue in host memory."""
    if not value.has_value():
        return None
    if not value.is_tensor():
        return _adapter_session(adapters.identity(type_)).run(None, {"value": value})[0]
    kind = _narrow_type(type_)
    if kind is None:
        return value.numpy().copy()  # a view of memory that the session owns
    shape = tuple(value.shape())
    size = (math.prod(shape) * kind.width + 7) // 8
    data = bytearray(ctypes.string_at(value.data_ptr(), size) if size else b"")
    bits = Bits.unpacked(kind, shape, data)
    return bits.typed() if typed else bits


def _adapter_session(model: bytes) -> Any:
    """A silent CPU session for one of the models from `adapters`."""
    options = ort.SessionOptions()
    options.log_severity_level = LOG_FATAL  # the log is evidence about the provider
    options.intra_op_num_threads = 1
    options.enable_cpu_mem_arena = False  # its outputs outlive it
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(model, options, providers=[CPU])
