"""Kernels for the SiLU gates, and for the routers of mixtures of experts."""

import numpy as np

from epcheck.oracle.float_types import FLOAT32, Array, roundoff
from epcheck.oracle.kernels import special
from epcheck.oracle.kernels.attention.operands import Operand, exact, require, tracking_kernel
from epcheck.oracle.kernels.fused.steps import RoundingSteps
from epcheck.oracle.kernels.kernel import Kernel, Node, Roundoffs, Unspecified, Values

_SMALLEST_SCORE = 1e-20
_NEAR_TIE = 1e-5
"""The gap below which rounding may swap two scores, relative to the largest."""


def _scaled_silu(
    node: Node, roundoffs: Roundoffs, x: Array, scale: Array | None = None
) -> list[Operand]:
    steps = RoundingSteps(roundoffs)
    factor = node.attributes.get("alpha", 1.0) if scale is None else scale.item()
    return [steps.silu(steps.multiply(x, factor))]


def _gated(node: Node, steps: RoundingSteps, gate: Operand, up: Operand | None) -> Operand:
    """SwiGLU. Without `up`, that is the second half of `gate`."""
    if up is None:
        half = gate.shape[-1] // 2
        gate, up = gate[..., :half], gate[..., half:]
    require(gate.shape == up.shape, "the two halves must have one shape")
    if (limit := node.attributes.get("limit", 0.0)) > 0:
        gate = Operand(np.minimum(gate.value, limit), gate.error)
        up = Operand(np.clip(up.value, -limit, limit), up.error)
    sigmoid = steps.sigmoid(steps.multiply(gate, node.attributes.get("activation_alpha", 1.0)))
    linear = steps.add(up, node.attributes.get("activation_beta", 0.0))
    return steps.multiply(steps.multiply(gate, sigmoid), linear)


def _swiglu(
    node: Node, roundoffs: Roundoffs, gate: Array, up: Array | None = None
) -> list[Operand]:
    return [_gated(node, RoundingSteps(roundoffs), exact(gate), None if up is None else exact(up))]


def _router_projection(node: Node, roundoffs: Roundoffs, x: Array, w: Array) -> list[Operand]:
    require(node.attributes.get("activation", "swiglu") == "swiglu", "only swiglu is defined")
    steps, size = RoundingSteps(roundoffs), node.attributes["router_size"]
    y = steps.matmul(x, w)
    return [y[..., :size], _gated(node, steps, y[..., size:], None)]


def _best(scores: Array, count: int) -> tuple[Array, Array]:
    """The mask of each row's highest scores, and the gap to the next one."""
    ranked = -np.sort(-np.pad(scores, [(0, 0), (0, 1)], constant_values=-np.inf), 1)
    last, following = ranked[:, count - 1 : count], ranked[:, count : count + 1]
    require(np.isfinite(last).all(), "there must be enough finite scores")
    return scores >= last, last - following


def _route(node: Node, logits: Array, bias: Array) -> tuple[Array, Array, Array]:
    """Each expert's score, the mask of the chosen ones, and the mask of the rows with near ties."""
    scores, setting = special.expit(logits.reshape(-1, len(bias))), node.attributes
    count = setting.get("n_group", 1)
    groups = (scores + bias).reshape(len(scores), count, len(bias) // count)
    totals = np.sort(groups, 2)[..., -setting.get("group_topk", 2) :].sum(2)
    active, group_gap = _best(totals, setting.get("topk_group", 1))
    candidates = np.where(active[..., None], groups, -np.inf).reshape(scores.shape)
    chosen, gap = _best(candidates, setting["top_k"])
    return scores, chosen, np.minimum(gap, group_gap) < _NEAR_TIE * (1 + np.abs(bias).max())


def _group_router(node: Node, logits: Array, bias: Array) -> Values:
    scores, chosen, _ = _route(node, logits, bias)
    sentinel = node.attributes.get("router_sentinel", -10000.0)
    return (np.where(chosen, np.log(np.maximum(scores, _SMALLEST_SCORE)), sentinel),)


def _router_errors(node: Node, inputs: Values, outputs: Values, roundoffs: Roundoffs) -> Values:
    """The logarithm magnifies the absolute error of a small score, which is a float32."""
    scores, chosen, _ = _route(node, *inputs)
    magnified = chosen * roundoff(FLOAT32) / np.maximum(scores, _SMALLEST_SCORE)
    return (magnified + roundoffs.values * (4 + 2 * np.abs(outputs[0])),)


def _tied_rows(node: Node, inputs: Values, outputs: Values) -> Unspecified:
    return Unspecified("the choice of experts at a near tie", [_route(node, *inputs)[2]])


_SWIGLU = "activation_alpha activation_beta limit"

KERNELS = {
    "com.microsoft.ScaledSiLU": tracking_kernel(_scaled_silu, "alpha"),
    "com.microsoft.SwiGLU": tracking_kernel(_swiglu, f"{_SWIGLU} round_activation"),
    "com.microsoft.RouterGateUpProj": tracking_kernel(
        _router_projection, f"{_SWIGLU} activation router_size"
    ),
    "com.microsoft.MoEGroupRouter": Kernel(
        _group_router,
        "group_topk n_group router_sentinel top_k topk_group",
        "piecewise",
        _router_errors,
        _tied_rows,
    ),
}
