"""Computes one node's results quickly and in this process, to steer the making of random graphs.

These values judge nothing. The engine computes the right answer of the finished graph.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from epcheck.model.operators import qualified
from epcheck.oracle.float_types import Array, widen
from epcheck.oracle.kernels import KERNELS


@dataclass
class _KernelNode:
    """A node as a kernel sees it."""

    name: str
    version: int
    outputs: list[str]
    attributes: dict[str, Any]


def evaluate(
    node: onnx.NodeProto, opset: int, inputs: Sequence[Array | None]
) -> list[Array] | None:
    """The node's results in float64. None if they can't be computed, or aren't all specified."""
    values = [widen(value) for value in inputs]
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        try:
            if qualified(node.op_type, node.domain) in KERNELS:
                results = _by_kernel(node, opset, values)
            else:
                results = _by_reference(node, opset, values)
        except Exception:  # evaluators raise whatever numpy does, for inputs that they don't take
            return None
    return None if results is None else [np.asarray(result) for result in results]


def _by_kernel(node: onnx.NodeProto, opset: int, values: Sequence[Any]) -> list[Any] | None:
    name = qualified(node.op_type, node.domain)
    given = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
    attributes = {key: v.decode() if isinstance(v, bytes) else v for key, v in given.items()}
    outputs = [output for output in node.output if output]
    kernel, seen = (
        KERNELS[name],
        _KernelNode(name, 1 if node.domain else opset, outputs, attributes),
    )
    results = kernel.compute(seen, *values)
    unspecified = kernel.unspecified(seen, values, results) if kernel.unspecified else None
    if unspecified and (unspecified.options or any(np.any(mask) for mask in unspecified.masks)):
        return None
    return [results[index] for index, output in enumerate(node.output) if output]


def _by_reference(node: onnx.NodeProto, opset: int, values: Sequence[Any]) -> list[Any]:
    feeds = {name: value for name, value in zip(node.input, values, strict=True) if name}
    inputs = [onnx.ValueInfoProto(name=name) for name in feeds]
    outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
    for declared, value in zip(inputs, feeds.values(), strict=True):
        declared.type.tensor_type.elem_type = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
    graph = onnx.helper.make_graph([node], "node", inputs, outputs)
    return list(ReferenceEvaluator(graph, opsets={node.domain: opset}).run(None, feeds))
