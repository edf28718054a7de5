"""Refuses a model that is far beyond real use, before anything is allocated for it."""

import math
from collections.abc import Iterable, Mapping, Sequence

import onnx

from epcheck.errors import InputError
from epcheck.model.graph import nested_nodes, sparse_tensors, spec_of, stored_bytes, tensors
from epcheck.model.random_values import refuse_oversize
from epcheck.model.types import Shape, TensorSpec

TENSOR_BYTES = 64 * 2**30
DATA_BYTES = 16 * 2**30
"""Of a test folder's data sets together, or of one array in a file: they are held in memory."""
RANK = 32
"""NumPy's own, before release 2."""
CONTAINER_DEPTH = 8
CALL_DEPTH = 32
NODES = 2_000_000
"""With every call of a local function written out."""
SIZE = 2**32
"""Of a symbolic dimension."""
RUNS = 10_000
"""Of one case."""

_Function = tuple[str, str, str]


def check_written(proto: onnx.ModelProto) -> None:
    """What can be read off the file."""
    _Calls(proto).count(proto.graph.node, ())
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
    firsts: dict[tuple[int, Shape], TensorSpec] = {}
    for spec in specs:
        if spec.shape and not spec.containers:
            firsts.setdefault((spec.elem_type, spec.shape), spec)
    return tuple(firsts.values())


def check_computed(specs: Iterable[TensorSpec], dims: Mapping[str, int] | None = None) -> None:
    """A size that isn't known counts as 1."""
    for spec in specs:
        sizes = [(dims or {}).get(d, 1) if isinstance(d, str) else d for d in spec.shape or ()]
        shape = tuple(1 if size is None else size for size in sizes)
        if math.prod(shape) * 16 > TENSOR_BYTES:  # the widest type
            check_tensor(spec.name, spec.elem_type, shape)


def check_sizes(sizes: Sequence[int]) -> None:
    """A dimension's, in each run."""
    check_runs(len(sizes), "sizes")
    if (largest := max(sizes, default=0)) > SIZE:
        raise InputError(f"the size {largest:,} is over the limit of {SIZE:,}")


def check_runs(count: int, what: str) -> None:
    if count > RUNS:
        raise InputError(f"{count:,} {what}, over the limit of {RUNS:,} runs of one case")


def _check_rank(name: str, rank: int) -> None:
    if rank > RANK:
        raise InputError(f"tensor {name!r} has {rank} axes, over the limit of {RANK}")


class _Calls:
    """A few functions that each call the next one twice stand for any number of nodes."""

    def __init__(self, proto: onnx.ModelProto) -> None:
        self._functions = {(f.domain, f.name, f.overload): f for f in proto.functions}
        self._sizes: dict[_Function, tuple[int, int]] = {}

    def count(
        self, nodes: Iterable[onnx.NodeProto], within: tuple[_Function, ...]
    ) -> tuple[int, int]:
        """The nodes once all calls are written out, and how deep those go."""
        total = depth = 0
        for node in nested_nodes(nodes) if self._functions else ():
            key = node.domain, node.op_type, node.overload
            size, below = self._size_of(key, within) if key in self._functions else (1, 0)
            total, depth = total + size, max(depth, below)
        if total > NODES:
            raise InputError(f"its functions stand for more nodes than the limit of {NODES:,}")
        return total, depth

    def _size_of(self, key: _Function, within: tuple[_Function, ...]) -> tuple[int, int]:
        if key in within:
            raise InputError(f"not a valid model: the function {key[1]!r} calls itself")
        if key not in self._sizes and len(within) < CALL_DEPTH:
            size, below = self.count(self._functions[key].node, (*within, key))
            self._sizes[key] = max(size, 1), below + 1
        if key not in self._sizes or len(within) + self._sizes[key][1] > CALL_DEPTH:
            raise InputError(f"its functions call each other deeper than the limit of {CALL_DEPTH}")
        return self._sizes[key]
