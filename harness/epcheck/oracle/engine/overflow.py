"""Where the spec's own function body overflows, a provider that follows it is not wrong."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from epcheck.oracle import float_types
from epcheck.oracle.engine import rounding, rounding_classes
from epcheck.oracle.engine.evaluations import NARROW_LANE, Evaluations
from epcheck.oracle.engine.evaluators import expanded
from epcheck.oracle.engine.operator import Operator
from epcheck.oracle.engine.source_errors import stop_if_out_of_memory
from epcheck.oracle.float_types import DType

_LARGEST_TO_MULTIPLY = 1 << 16
"""numpy takes minutes over a large matrix product in 16 bits."""


def let_the_body_overflow(
    op: Operator,
    values: Sequence[Any],
    dtypes: Sequence[DType | None],
    rows: list[list[Any]],
    lanes: Evaluations,
) -> None:
    """Gives one replica the infinities and NaNs that come of it."""
    schema: Any = op.schema
    if not (schema and (schema.has_function or schema.has_context_dependent_function)):
        return
    working = [None if dtype is None else lanes.working(dtype) for dtype in dtypes]
    if not rounding.rounds(op) or not any(map(_could_overflow, values, working)):
        return
    try:
        outputs = _if_it_overflows(op, list(map(float_types.narrow, values, working)))
    except Exception as error:  # a body that can't be evaluated excuses nothing
        stop_if_out_of_memory(error)
        return
    if outputs:
        rows[NARROW_LANE] = list(map(_with_overflows, rows[NARROW_LANE], rows[0], outputs))


def _could_overflow(value: Any, dtype: DType | None) -> bool:
    """Nothing in a body grows faster than the exponential."""
    if dtype is None or not float_types.is_wide(value):
        return False
    room = math.log(float_types.largest(dtype) / max(value.size, 1))
    return bool(float_types.magnitude(value).max(initial=0) > room)


def _if_it_overflows(op: Operator, values: list[Any]) -> list[Any] | None:
    schema: Any = op.schema
    # An operator that hasn't changed may have got its body in a later opset.
    since = min(schema.function_opset_versions + schema.context_dependent_function_opset_versions)
    model = expanded(Operator(op.node, op.opsets | {op.domain: max(op.version, since)}), values)
    nodes = model.graph.node
    if np.size(values[0]) > _LARGEST_TO_MULTIPLY and any(
        node.op_type in rounding_classes.MIXERS for node in nodes
    ):
        return None
    seen: Any = ReferenceEvaluator(model).run(None, op.feeds(values), intermediate=True)
    # Digits lost to cancellation excuse nothing, even where they end in a NaN.
    if not any(_makes_infinity(node, seen) for node in nodes):
        return None
    return [float_types.widen(seen[name]) for name in op.outputs]


def _makes_infinity(node: onnx.NodeProto, seen: dict[str, Any]) -> bool:
    before, after = (
        [y for name in names if float_types.is_wide(y := float_types.widen(seen[name]))]
        for names in (node.input, node.output)
    )
    return bool(before) and any(_is_new(before, y) for y in after)


def _is_new(inputs: list[float_types.Array], output: float_types.Array) -> bool:
    """Whether an infinity stands where no input had one."""
    lost = [~np.isfinite(x) for x in inputs]
    old = [x if x.shape == output.shape else x.any() for x in lost]
    return bool((np.isinf(output) & ~np.any(np.broadcast_arrays(*old), 0)).any())


def _with_overflows(lane: Any, exact: Any, body: Any) -> Any:
    if not all(float_types.is_wide(y) and y.shape == np.shape(exact) for y in (lane, exact, body)):
        return lane
    lost = np.isfinite(exact) & ~np.isfinite(body)
    return np.where(lost, body, lane) if lost.any() else lane
