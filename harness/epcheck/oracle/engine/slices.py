"""Evaluates a run with a large input slice by slice, if the graph keeps the slices apart.

All evaluations of a tensor together take 14 times its size in float32. A slice gets the answer and
the tolerance that it would get as a smaller batch.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import onnx

from epcheck.oracle.engine.evaluations import LARGE_BYTES, bytes_of
from epcheck.oracle.engine.graphs import Interpreter
from epcheck.oracle.engine.op_groups import names
from epcheck.oracle.engine.operator import Operator
from epcheck.oracle.expected import ExpectedOutput

Outputs = dict[str, ExpectedOutput]
Shapes = Mapping[str, Sequence[int]]

_SLICE_BYTES = 1 << 19
_ELEMENTWISE = names(
    """Add Sub Mul Div Pow Sum Mean Max Min Neg Abs Sqrt Reciprocal Exp Log Sin Cos Tanh Erf Relu
    LeakyRelu PRelu Elu Selu Celu Gelu Mish Swish Sigmoid HardSigmoid HardSwish Softplus Softsign
    Clip Floor Ceil Round Sign Cast Identity Where Equal Less LessOrEqual Greater GreaterOrEqual
    Not And Or Xor"""
)
_ALONG_AN_AXIS = names("Softmax LogSoftmax LayerNormalization RMSNormalization")
_SAMPLE_BY_SAMPLE = names(
    """Conv ConvTranspose MaxPool AveragePool GlobalMaxPool GlobalAveragePool BatchNormalization
    InstanceNormalization GroupNormalization"""
)
_FIRST_OPSET_THAT_BROADCASTS_AS_NUMPY = 7


class CannotJoinError(Exception):
    """The expectation for a slice says something about a whole tensor, such as its distance."""


class Slices(NamedTuple):
    """A run's feeds, cut along an axis that the outputs have too."""

    axis: int
    feeds: list[dict[str, Any]]


def slices_of(interpreter: Interpreter, feeds: Mapping[str, Any]) -> Slices | None:
    """Cuts the feeds along their longest axis that allows it. None if that saves nothing."""
    if not feeds or not all(isinstance(x, np.ndarray) for x in feeds.values()):
        return None
    largest = max(feeds.values(), key=bytes_of)
    # Each slice reads the weights again.
    count = largest.nbytes // max(_SLICE_BYTES, interpreter.weight_bytes)
    if largest.nbytes <= LARGE_BYTES or count < 2:
        return None
    rank = largest.ndim
    for axis in sorted(range(rank), key=lambda axis: -largest.shape[axis]):
        size = largest.shape[axis]
        cut = {name for name, x in feeds.items() if x.ndim == rank and x.shape[axis] == size}
        if size > 1 and _graph_keeps_apart(interpreter, feeds, cut, axis, rank):
            pieces = {name: np.array_split(feeds[name], min(count, size), axis) for name in cut}
            parts = zip(*pieces.values(), strict=True)
            return Slices(axis, [{**feeds, **dict(zip(pieces, p, strict=True))} for p in parts])
    return None


def check_alike(first: Outputs, other: Outputs) -> None:
    """Raises CannotJoinError unless two slices' expectations differ only element by element."""
    for name, expected in other.items():
        if expected.doubt or expected.noisy or expected.limits or expected.fast:
            raise CannotJoinError
        if _without_elements(expected) != _without_elements(first[name]):
            raise CannotJoinError


def joined(slices: Sequence[Outputs], axis: int) -> Outputs:
    """The whole run's expectations, from those of its slices."""
    return {name: _joined([outputs[name] for outputs in slices], axis) for name in slices[0]}


def _joined(parts: Sequence[ExpectedOutput], axis: int) -> ExpectedOutput:
    def concatenated(field: str, dtype: type) -> Any:
        arrays = [getattr(part, field) for part in parts]
        if all(array is None for array in arrays):
            return None
        pairs = zip(arrays, parts, strict=True)
        filled = [np.zeros(part.value.shape, dtype) if x is None else x for x, part in pairs]
        return np.concatenate(filled, axis)

    return replace(
        parts[0],
        value=np.concatenate([part.value for part in parts], axis),
        allowed=concatenated("allowed", np.float64),
        also=concatenated("also", np.uint8),
        flips=any(part.flips for part in parts),
    )


def _without_elements(expected: ExpectedOutput) -> ExpectedOutput:
    return replace(expected, value=None, allowed=None, also=None, flips=False)


def _graph_keeps_apart(
    interpreter: Interpreter, feeds: Mapping[str, Any], inputs: set[str], axis: int, rank: int
) -> bool:
    """True if each slice of the outputs depends only on the same slice of these `inputs`."""
    sliced = set(inputs)
    whole: dict[str, Sequence[int]] = {t.name: t.dims for t in interpreter.graph.initializer}
    whole |= {name: x.shape for name, x in feeds.items()}
    for node in interpreter.graph.node:
        op = Operator(node, interpreter.opsets)
        if op.name == "Constant" and isinstance(op.attributes.get("value"), onnx.TensorProto):
            whole[node.output[0]] = op.attributes["value"].dims
        elif op.name == "Constant" and op.attributes.keys() & {"value_float", "value_int"}:
            whole[node.output[0]] = ()
        elif sliced.intersection(op.inputs):
            others = [name for name in op.inputs if name and name not in sliced]
            if not all(name in whole for name in others):
                return False
            if not _node_keeps_apart(op, {name: whole[name] for name in others}, axis, rank):
                return False
            sliced.update(op.outputs)
        elif not whole.keys() >= set(filter(None, op.inputs)):
            return False  # the nodes may be out of order
    return sliced.issuperset(interpreter.outputs)


def _node_keeps_apart(op: Operator, whole: Shapes, axis: int, rank: int) -> bool:
    """True if the node treats each slice on its own, and keeps the rank and the axis's size.

    `whole` has the shapes of the inputs that are not sliced.
    """

    def broadcasts(shape: Sequence[int]) -> bool:
        return len(shape) <= rank and [*[1] * (rank - len(shape)), *shape][axis] == 1

    if len(op.outputs) != 1 or op.version < _FIRST_OPSET_THAT_BROADCASTS_AS_NUMPY:
        return False
    if op.name in _ELEMENTWISE:
        return all(map(broadcasts, whole.values()))
    if not all(name in whole for name in op.inputs[1:] if name):
        return False
    later = [whole[name] for name in op.inputs[1:] if name]
    if op.name == "MatMul":
        return axis < rank - 1 and list(map(len, later)) == [2]
    if op.name == "Gemm":
        return axis == 0 and not op.attributes.get("transA") and all(map(broadcasts, later[1:]))
    if op.name in _ALONG_AN_AXIS:
        default = 1 if op.name.endswith("Softmax") and op.version < 13 else -1
        return axis < op.attributes.get("axis", default) % rank and all(map(broadcasts, later))
    return op.name in _SAMPLE_BY_SAMPLE and axis == 0 and not op.attributes.get("training_mode")
