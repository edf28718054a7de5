"""Follows the other right results of a node, where the spec or a near tie allows several.

They go into the alternative evaluations, which carry them on to the graph's outputs. The rules that
find them are in `unspecified`.
"""

from typing import Any

import numpy as np

from epcheck.oracle.engine import op_groups
from epcheck.oracle.engine.evaluations import FAILED, Evaluations
from epcheck.oracle.engine.source_errors import ignoring_source_errors
from epcheck.oracle.engine.unspecified import AllowedAlternative, NodeContext, find_alternative
from epcheck.oracle.float_types import FLOAT64, Array, differs, is_float64


def apply_alternative(
    results: list[list[Any]], node: NodeContext, evaluations: Evaluations
) -> AllowedAlternative | None:
    """Writes the node's other right outputs into `results`, which has each evaluation's outputs."""
    alternative = None
    with ignoring_source_errors():  # an evaluator may reject the inputs that a rule makes up
        alternative = find_alternative(node)
    if alternative is None and node.op.name in op_groups.RANKING:
        alternative = _near_tie(node, [results[index] for index in evaluations.replicas])
    if alternative:
        for index, option in zip(evaluations.alternatives, alternative.options, strict=False):
            results[index] = list(map(_overlay, results[index], results[0], option))
    return alternative


def limits_of(
    alternative: AllowedAlternative, node: NodeContext, output: int
) -> tuple[Array, Array] | None:
    """The lowest and highest finite values that an output's open elements may have, if known."""
    op, exact = node.op, node.outputs[output]
    options = [exact, *(option[output] for option in alternative.options)]
    if alternative.bound == "none" or any(np.shape(option) != exact.shape for option in options):
        return None
    if exact.dtype == np.int64 and op.name in {*op_groups.RANKING, "MaxPool"}:
        if op.name == "TopK" and output == 0:
            return None
        # The output holds indices, which must at least be valid.
        x, axis = node.inputs[0], op.attributes.get("axis", -1 if op.name == "TopK" else 0)
        return np.array(0.0), np.array((x.size if op.name == "MaxPool" else x.shape[axis]) - 1.0)
    if not (is_float64(exact) or op.name == "Cast"):
        return None
    values = np.stack(options).astype(FLOAT64)
    if alternative.bound == "inputs":
        values = np.concatenate([x.ravel() for x in (values, *filter(is_float64, node.inputs))])
    finite = np.isfinite(values)
    low = np.min(values, 0, where=finite, initial=np.inf)
    return np.asarray(low), np.asarray(np.max(values, 0, where=finite, initial=-np.inf))


def _near_tie(node: NodeContext, replicas: list[list[Any]]) -> AllowedAlternative | None:
    """Leaves open each index that a replica changed, since any contender may win, however far."""
    *values, indices = node.outputs
    if is_float64(indices):
        return None
    flipped = indices
    for outputs in replicas:
        flipped = _overlay(flipped, indices, outputs[-1])
    if flipped is FAILED or np.array_equal(flipped, indices):
        return None
    reason = f"rounding decides a near tie in {node.op.name}"
    return AllowedAlternative(reason, [[*values, flipped]], "inputs")


def _overlay(base: Any, exact: Any, other: Any) -> Any:
    """Returns `base`, with the elements of `other` wherever those differ from the exact ones."""
    if base is FAILED or other is FAILED:
        return FAILED
    if other is exact or base.shape != exact.shape:
        return base
    if other.shape != exact.shape:
        return other
    return np.where(differs(other, exact), other, base)
