"""Excuses an overflow that the spec's own definition of an operator has.

ONNX defines many operators by a function body. If that overflows in the type that the target
computes in, as Softplus's does at 100, a provider that follows it is not wrong.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from epcheck.oracle import float_types
from epcheck.oracle.engine import op_groups, rounding
from epcheck.oracle.engine.evaluations import OVERFLOWING_REPLICA, Evaluations
from epcheck.oracle.engine.evaluators import function_body_model
from epcheck.oracle.engine.operator import Operator
from epcheck.oracle.engine.source_errors import stop_if_out_of_memory
from epcheck.oracle.float_types import Array, DType, is_float64

_LARGEST_TO_MULTIPLY = 1 << 16
"""numpy takes minutes over a large matrix product in 16 bits."""


def add_body_overflows(
    op: Operator,
    values: Sequence[Any],
    dtypes: Sequence[DType | None],
    results: list[list[Any]],
    evaluations: Evaluations,
) -> None:
    """Gives one replica the infinities and NaNs that the function body produces.

    `results` has each evaluation's outputs for the node, and is changed in place.
    """
    schema: Any = op.schema
    if not (schema and (schema.has_function or schema.has_context_dependent_function)):
        return
    working = [None if dtype is None else evaluations.working_type(dtype) for dtype in dtypes]
    if not rounding.rounds(op) or not any(map(_could_overflow, values, working)):
        return
    try:
        outputs = _body_outputs_if_overflowing(op, list(map(float_types.narrow, values, working)))
    except Exception as error:  # a body that can't be evaluated excuses nothing
        stop_if_out_of_memory(error)
        return
    if outputs:
        replica = results[OVERFLOWING_REPLICA]
        results[OVERFLOWING_REPLICA] = list(map(_with_overflows, replica, results[0], outputs))


def _could_overflow(value: Any, dtype: DType | None) -> bool:
    """True if the sum of exp(value) might overflow. Nothing in a body grows faster than that."""
    if dtype is None or not is_float64(value):
        return False
    room = math.log(float_types.largest_finite(dtype) / max(value.size, 1))
    return bool(float_types.magnitude(value).max(initial=0) > room)


def _body_outputs_if_overflowing(op: Operator, values: list[Any]) -> list[Any] | None:
    """Evaluates the function body, and returns its outputs if one of its nodes overflows."""
    schema: Any = op.schema
    # An operator that hasn't changed may have got its body in a later opset.
    since = min(schema.function_opset_versions + schema.context_dependent_function_opset_versions)
    model = function_body_model(
        Operator(op.node, op.opsets | {op.domain: max(op.version, since)}), values
    )
    nodes = model.graph.node
    multiplies = any(node.op_type in op_groups.MATRIX_PRODUCTS for node in nodes)
    if multiplies and np.size(values[0]) > _LARGEST_TO_MULTIPLY:
        return None
    tensors: Any = ReferenceEvaluator(model).run(None, op.feeds(values), intermediate=True)
    # Digits lost to cancellation excuse nothing, even where they end in a NaN.
    if not any(_overflows(node, tensors) for node in nodes):
        return None
    return [float_types.widen(tensors[name]) for name in op.outputs]


def _overflows(node: onnx.NodeProto, tensors: dict[str, Any]) -> bool:
    """True if a node of the body made an infinity. `tensors` has all of the body's values."""

    def floats(names: Sequence[str]) -> list[Array]:
        return list(filter(is_float64, (float_types.widen(tensors[name]) for name in names)))

    inputs, outputs = floats(node.input), floats(node.output)
    return bool(inputs) and any(_has_new_infinity(inputs, y) for y in outputs)


def _has_new_infinity(inputs: list[Array], output: Array) -> bool:
    """True if the output is infinite at a place where all the inputs were finite."""
    masks = [~np.isfinite(x) for x in inputs]
    inherited = [mask if mask.shape == output.shape else mask.any() for mask in masks]
    return bool((np.isinf(output) & ~np.any(np.broadcast_arrays(*inherited), 0)).any())


def _with_overflows(variant: Any, exact: Any, body: Any) -> Any:
    """The variant, with the body's non-finite elements wherever the exact ones are finite."""
    if not all(is_float64(y) and y.shape == np.shape(exact) for y in (variant, exact, body)):
        return variant
    overflowed = np.isfinite(exact) & ~np.isfinite(body)
    return np.where(overflowed, body, variant) if overflowed.any() else variant
