"""Refuses a model that is far beyond real use, before anything is allocated for it."""

import math
from collections.abc import Iterable, Mapping, Sequence

import onnx

from epcheck.errors import InputError
from epcheck.model.graph import (
    FunctionKey,
    function_key,
    local_functions,
    nested_nodes,
    sparse_tensors,
    spec_of,
    stored_bytes,
    tensors,
)
from epcheck.model.random_values import refuse_oversize
from epcheck.model.types import Shape, TensorSpec

TENSOR_BYTES = 64 * 2**30
DATA_BYTES = 16 * 2**30
"""The limit for a test folder's data sets together, or for one array: both are held in memory."""
RANK = 32
"""NumPy's limit before its release 2."""
CONTAINER_DEPTH = 8
CALL_DEPTH = 32
NODES = 2_000_000
"""The most nodes that a model may have once its local functions are inlined."""
SIZE = 2**32
"""The largest size of a symbolic dimension."""
RUNS = 10_000
"""The most runs of one case."""


def check_model_file(proto: onnx.ModelProto) -> None:
    """Checks the limits that need no shape inference: on functions, types and stored tensors."""
    if proto.functions:
        _NodeCounter(proto).count(proto.graph.node, ())
    for spec in map(spec_of, (*proto.graph.input, *proto.graph.output)):
        _check_rank(spec.name, len(spec.shape or ()))
        if len(spec.containers) > CONTAINER_DEPTH:
            raise InputError(
                f"the type of {spec.name!r} is nested {len(spec.containers)} deep, "
                f"over the limit of {CONTAINER_DEPTH}"
            )
    for tensor in tensors(proto):
        check_tensor(tensor.name, tensor.data_type, tuple(tensor.dims))
    for sparse in sparse_tensors(proto):  # ONNX Runtime makes them dense
        check_tensor(sparse.values.name, sparse.values.data_type, tuple(sparse.dims))


def check_tensor(name: str, elem_type: int, shape: tuple[int, ...]) -> None:
    _check_rank(name, len(shape))
    if any(size < 0 for size in shape):
        raise InputError(f"tensor {name!r} has a negative size: {list(shape)}")
    if (size := stored_bytes(elem_type, shape)) > TENSOR_BYTES:
        refuse_oversize(size, TENSOR_BYTES, f"tensor {name!r} of shape {list(shape)} ")


def one_of_each_size(specs: Iterable[TensorSpec]) -> tuple[TensorSpec, ...]:
    """Keeps the first plain tensor of each element type and shape."""
    firsts: dict[tuple[int, Shape], TensorSpec] = {}
    for spec in specs:
        if spec.shape and not spec.containers:
            firsts.setdefault((spec.elem_type, spec.shape), spec)
    return tuple(firsts.values())


def check_computed(specs: Iterable[TensorSpec], dims: Mapping[str, int]) -> None:
    """Checks the sizes of inner tensors at `dims`. An unknown size counts as 1."""
    for spec in specs:
        sizes = [dims.get(dim, 1) if isinstance(dim, str) else dim for dim in spec.shape or ()]
        shape = tuple(1 if size is None else size for size in sizes)
        if math.prod(shape) * 16 > TENSOR_BYTES:  # the widest type has 16 bytes
            check_tensor(spec.name, spec.elem_type, shape)


def check_sizes(sizes: Sequence[int]) -> None:
    """Checks the sizes of one dimension, of which there is one for each run."""
    check_runs(len(sizes), "sizes")
    if (largest := max(sizes, default=0)) > SIZE:
        raise InputError(f"the size {largest:,} is over the limit of {SIZE:,}")


def check_runs(count: int, what: str) -> None:
    if count > RUNS:
        raise InputError(f"{count:,} {what}, over the limit of {RUNS:,} runs of one case")


def _check_rank(name: str, rank: int) -> None:
    if rank > RANK:
        raise InputError(f"tensor {name!r} has {rank} axes, over the limit of {RANK}")


class _NodeCounter:
    """Counts a model's nodes as if its local functions were inlined, without inlining them.

    A few functions that each call the next one twice can stand for any number of nodes.
    """

    def __init__(self, proto: onnx.ModelProto) -> None:
        self._functions = local_functions(proto)
        self._sizes: dict[FunctionKey, tuple[int, int]] = {}

    def count(
        self, nodes: Iterable[onnx.NodeProto], callers: tuple[FunctionKey, ...]
    ) -> tuple[int, int]:
        """Returns the number of nodes after inlining, and the depth of the calls."""
        total = depth = 0
        for node in nested_nodes(nodes):
            key = function_key(node)
            size, below = self._size_of(key, callers) if key in self._functions else (1, 0)
            total, depth = total + size, max(depth, below)
        if total > NODES:
            raise InputError(f"its functions stand for more nodes than the limit of {NODES:,}")
        return total, depth

    def _size_of(self, key: FunctionKey, callers: tuple[FunctionKey, ...]) -> tuple[int, int]:
        """Like `count`, for one function's body. The result is cached."""
        if key in callers:
            raise InputError(f"not a valid model: the function {key[1]!r} calls itself")
        if key not in self._sizes and len(callers) < CALL_DEPTH:
            size, below = self.count(self._functions[key].node, (*callers, key))
            self._sizes[key] = max(size, 1), below + 1
        if key not in self._sizes or len(callers) + self._sizes[key][1] > CALL_DEPTH:
            raise InputError(f"its functions call each other deeper than the limit of {CALL_DEPTH}")
        return self._sizes[key]
