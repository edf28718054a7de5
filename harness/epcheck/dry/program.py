"""The dry driver's stand-in for a compiled TensorRT engine or MIGraphX program.

A `Program` is the ONNX model that the provider handed over. An evaluator, which the caller of
`dry.install` supplies, runs it in place of the GPU.
"""

import math
import weakref
import zlib
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from epcheck.dry import memory
from epcheck.dry.errors import LimitError
from epcheck.dry.graphs import GraphPort, Shape, input_ports, output_ports
from epcheck.dry.protos import GraphProto, ModelProto, TensorProto

Array: TypeAlias = NDArray[Any]
Evaluator: TypeAlias = Callable[[dict[str, Array]], list[Array]]
"""Runs a model on its feeds, and returns the outputs in graph order."""
CompileModel: TypeAlias = Callable[[bytes], Evaluator]
"""Makes the evaluator of a serialized ONNX model."""

_DTYPES: dict[int, type[np.generic]] = {
    TensorProto.BOOL: np.bool_,
    TensorProto.FLOAT16: np.float16,
    TensorProto.FLOAT: np.float32,
    TensorProto.DOUBLE: np.float64,
    TensorProto.INT8: np.int8,
    TensorProto.INT16: np.int16,
    TensorProto.INT32: np.int32,
    TensorProto.INT64: np.int64,
    TensorProto.UINT8: np.uint8,
    TensorProto.UINT16: np.uint16,
    TensorProto.UINT32: np.uint32,
    TensorProto.UINT64: np.uint64,
}


def dtype_of(port: GraphPort) -> np.dtype[Any]:
    """The numpy type of an input or output. A type that numpy lacks raises `LimitError`."""
    if port.element_type not in _DTYPES:
        kind = TensorProto.DataType.Name(port.element_type).lower()
        raise LimitError(
            f"The dry driver can't pass {port.name!r} of type {kind} to its evaluator."
        )
    return np.dtype(_DTYPES[port.element_type])


def read_array(address: int, dtype: np.dtype[Any], shape: Shape) -> Array:
    """Copies a tensor from memory. A view won't do: an evaluator may return its input."""
    data = memory.view(address, math.prod(shape) * dtype.itemsize)
    return np.frombuffer(data, dtype).reshape(shape).copy()


def parse_model(data: bytes | memoryview) -> ModelProto:
    model = ModelProto()
    try:
        model.ParseFromString(bytes(data))
    except Exception as error:  # Its type depends on the protobuf backend.
        raise LimitError(f"The dry driver can't parse the provider's model: {error}.") from error
    return model


class Program:
    """A serialized model that holds all its weights. Its evaluator is made on the first run."""

    def __init__(
        self, data: bytes, checksum: int, graph: GraphProto, compile_model: CompileModel
    ) -> None:
        self.data = data
        self.checksum = checksum
        self.name = f"graph {checksum:08x}"
        self.inputs = input_ports(graph)
        self.outputs = output_ports(graph)
        self._compile_model = compile_model
        self._evaluator: Evaluator | None = None

    def run(self, feeds: Mapping[str, Array]) -> list[Array]:
        """Evaluates the model. Any error of the evaluator is a limit of the dry driver."""
        dtypes = [dtype_of(port) for port in self.outputs]
        try:
            if self._evaluator is None:
                self._evaluator = self._compile_model(self.data)
            results = self._evaluator(dict(feeds))
            return [
                np.asarray(result, dtype, order="C")
                for result, dtype in zip(results, dtypes, strict=True)
            ]
        except Exception as error:
            reason = " ".join(f"{type(error).__name__}: {error}".split()).rstrip(".")
            raise LimitError(f"The dry driver's evaluator failed: {reason}.") from error


class ProgramCache:
    """The programs in use. All the builds of a model share one program, and so one evaluator."""

    def __init__(self, compile_model: CompileModel) -> None:
        self._compile_model = compile_model
        self._live: weakref.WeakValueDictionary[int, Program] = weakref.WeakValueDictionary()

    def find(self, data: bytes | memoryview, checksum: int) -> Program | None:
        """The program in use whose serialized model is exactly `data`, if there is one."""
        program = self._live.get(checksum)
        # startswith is a memcmp; comparing with a memoryview goes byte by byte.
        if program and len(program.data) == len(data) and program.data.startswith(data):
            return program
        return None

    def get(self, data: bytes, graph: GraphProto | None = None) -> Program:
        """Finds or creates the program for a serialized model. Passing `graph` saves a parse."""
        checksum = zlib.crc32(data)
        program = self.find(data, checksum)
        if program is None:
            graph = parse_model(data).graph if graph is None else graph
            program = self._live[checksum] = Program(data, checksum, graph, self._compile_model)
        return program
