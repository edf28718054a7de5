"""Proposes versions of a model in which some axes of its inputs and weights are shorter.

Nothing here knows which axes must stay equal. The likely sets are proposed, and the caller drops a
version that is invalid.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from epcheck.model.graph import nested_graphs
from epcheck.model.subgraphs import Submodel
from epcheck.model.types import Step

Axis = tuple[str, int]
"""A tensor's name, and the index of one of its axes."""
_MAX_AXES_TO_SPLIT = 8
"""A larger set of equal axes is only shortened as a whole, since each attempt takes a session."""


def axis_sizes(proto: onnx.ModelProto, steps: Sequence[Step]) -> dict[Axis, int]:
    """The size of each axis of the fed tensors and the weights, in the run where it is largest."""
    shapes = [(tensor.name, tuple(tensor.dims)) for tensor in proto.graph.initializer]
    for step in steps:
        shapes += [(n, v.shape) for n, v in step.feeds.items() if isinstance(v, np.ndarray)]
    sizes: dict[Axis, int] = {}
    for name, shape in shapes:
        for index, size in enumerate(shape):
            sizes[name, index] = max(size, sizes.get((name, index), 0))
    return sizes


def sets_of_axes(sizes: Mapping[Axis, int]) -> list[list[Axis]]:
    """The sets of equally long axes that may get shorter together, the longest first.

    For each size, those are all of its axes, each pair of them, those that broadcasting aligns, and
    each one alone.
    """
    ranks = {name: index + 1 for name, index in sorted(sizes)}
    by_size: dict[int, list[Axis]] = defaultdict(list)
    for axis, size in sizes.items():
        if size > 1:
            by_size[size].append(axis)
    sets = []
    for _, axes in sorted(by_size.items(), reverse=True):
        sets.append(axes)
        for from_back in sorted({ranks[name] - index for name, index in axes}):
            sets.append([(name, index) for name, index in axes if ranks[name] - index == from_back])
        if len(axes) <= _MAX_AXES_TO_SPLIT:
            sets += [[axis] for axis in axes]
            sets += [[a, b] for a in axes for b in axes if a[0] < b[0]]
    return [list(axes) for axes in dict.fromkeys(tuple(sorted(axes)) for axes in sets)]


def shortened(
    proto: onnx.ModelProto, steps: Sequence[Step], axes: Sequence[Axis], old: int, new: int
) -> Iterator[Submodel]:
    """Yields the model with the axes cut from the size `old` to `new`.

    In a second version, the integers that may be a size or an index of such an axis are cut too.
    """
    for with_integers in False, True:
        changed = onnx.ModelProto()
        changed.CopyFrom(proto)

        def cut(name: str, value: Any, with_integers: bool = with_integers) -> Any:
            if not isinstance(value, np.ndarray):
                return value
            kept = (slice(new if (name, index) in axes else None) for index in range(value.ndim))
            value = value[(*kept, ...)].copy()
            return _with_smaller_integers(value, old, new) if with_integers else value

        for tensor in changed.graph.initializer:
            value = cut(tensor.name, numpy_helper.to_array(tensor))
            tensor.CopyFrom(numpy_helper.from_array(value, tensor.name))
        _declare_sizes(changed.graph, axes, new)
        feeds = ({name: cut(name, value) for name, value in step.feeds.items()} for step in steps)
        yield changed, tuple(Step(each, {}) for each in feeds)


def _with_smaller_integers(value: np.ndarray[Any, Any], old: int, new: int) -> np.ndarray[Any, Any]:
    if value.dtype not in (np.int32, np.int64):
        return value
    as_index = np.where((-old <= value) & (value < old), np.clip(value, -new, new - 1), value)
    is_a_shape = value.ndim == 1 and (value == old).any()
    return np.where(value == old, new, value if is_a_shape else as_index).astype(value.dtype)


def _declare_sizes(graph: onnx.GraphProto, axes: Sequence[Axis], new: int) -> None:
    """Gives the inputs their new sizes, and leaves those of all other tensors to be inferred."""
    dims = {
        (value.name, index): dim
        for value in graph.input
        for index, dim in enumerate(value.type.tensor_type.shape.dim)
    }
    uncut_symbols = {dim.dim_param for axis, dim in dims.items() if axis not in axes}
    for dim in (dims[axis] for axis in axes if axis in dims):
        if dim.HasField("dim_value"):
            dim.dim_value = new
        elif dim.dim_param in uncut_symbols:
            dim.Clear()
    for each in nested_graphs(graph):
        inputs = () if each is graph else each.input
        for value in (*inputs, *each.value_info, *each.output):
            for dim in value.type.tensor_type.shape.dim:
                dim.Clear()
