"""Kernels for MoE and QMoE, which route each token to the `k` experts with the highest scores."""

from collections.abc import Iterator

import numpy as np

from epcheck.oracle.float_types import FLOAT32, Array, magnitude, roundoff
from epcheck.oracle.kernels import special
from epcheck.oracle.kernels.kernel import Kernel, Node, Roundoffs, Unspecified, Values
from epcheck.oracle.kernels.quantized.experts import Expert

_ROUTER_WEIGHTS = 14
"""The position of QMoE's input `router_weights`. All later inputs are for float weights."""
_TIE_ROUNDOFFS = 16


def _moe(node: Node, *inputs: Array) -> tuple[Array]:
    attributes = node.attributes
    if attributes.get("use_sparse_mixer") or attributes.get("swiglu_limit_after_activation"):
        raise NotImplementedError("the sparse mixer, or a limit after the activation")
    if any(x is not None for x in inputs[_ROUTER_WEIGHTS + 1 :]):
        raise NotImplementedError("global scales, or scales of activations")
    x, scores = inputs[:2]
    if scores.shape != (x.size // x.shape[-1], len(inputs[2])):
        raise ValueError("router_probs must have a score for each token and expert")
    if not 1 <= attributes.get("k", 1) <= scores.shape[1]:
        raise ValueError("k must be from 1 to the number of experts")
    return (_mix(node, inputs, _best_experts(node, scores)),)


def _mix(node: Node, inputs: Values, chosen: Array) -> Array:
    """The sum of the chosen experts' outputs, each times its routing weight."""
    x = inputs[0].reshape(len(chosen), inputs[0].shape[-1])
    y = np.zeros(x.shape)
    for expert, tokens, weights in _routes(node, inputs, chosen):
        y[tokens] += weights * expert.apply(x[tokens])
    return y.reshape(inputs[0].shape)


def _errors(node: Node, inputs: Values, outputs: Values, roundoffs: Roundoffs) -> list[Array]:
    scores = inputs[1]
    chosen = _best_experts(node, scores)
    x = inputs[0].reshape(len(chosen), inputs[0].shape[-1])
    variance = np.zeros(x.shape)
    # The error of an exponential grows with its argument.
    ranges = np.ptp(np.take_along_axis(scores, chosen, 1), axis=1, keepdims=True)
    routing_error = roundoffs.values * (4 + magnitude(ranges))
    for expert, tokens, weights in _routes(node, inputs, chosen):
        y, error = expert.with_error(x[tokens], roundoffs)
        variance[tokens] += np.square(weights * (error + routing_error[tokens] * np.abs(y)))
    error = np.sqrt(variance).reshape(inputs[0].shape)
    # In 16 bits, earlier rounding may reorder scores that are too far apart to be left open.
    if (swapped := _with_near_ties_swapped(node, scores, roundoffs.values)) is not None:
        error += np.abs(_mix(node, inputs, swapped) - outputs[0])
    return [error]


def _open_in_qmoe(node: Node, inputs: Values, outputs: Values) -> Unspecified | None:
    """Without normalization, CUDA's softmax is over all experts, and the CPU's over the chosen."""
    if node.attributes.get("normalize_routing_weights") or _router_weights(inputs) is not None:
        return _near_ties(node, inputs, outputs)
    scores = inputs[1]
    shares = np.take_along_axis(special.softmax(scores, 1), _best_experts(node, scores), 1)
    option = outputs[0] / shares.sum(1).reshape(*inputs[0].shape[:-1], 1)
    return Unspecified("which experts QMoE's softmax is over, unnormalized", options=[[option]])


def _near_ties(node: Node, inputs: Values, outputs: Values) -> Unspecified | None:
    """Where an expert's score nearly equals the last chosen one's, either may be chosen."""
    scores, unit = inputs[1], roundoff(FLOAT32)
    if (swapped := _with_near_ties_swapped(node, scores, unit)) is None:
        return None
    reason = "which expert wins a near tie in the routing"
    tied = (swapped != _best_experts(node, scores)).any(1)
    if _contenders(node, scores, unit)[tied].sum(1).max() > 2:
        return Unspecified(reason, [tied.reshape(*inputs[0].shape[:-1], 1)])
    return Unspecified(reason, options=[[_mix(node, inputs, swapped)]])


def _best_experts(node: Node, scores: Array, more: int = 0) -> Array:
    """The indices of each token's `k + more` best experts, with the best first."""
    return np.argsort(-scores, 1, kind="stable")[:, : node.attributes.get("k", 1) + more]


def _contenders(node: Node, scores: Array, unit: float) -> Array:
    """The mask of the scores that rounding can't tell from that of the last chosen expert."""
    last = np.take_along_axis(scores, _best_experts(node, scores)[:, -1:], 1)
    return np.asarray(np.abs(scores - last) <= _TIE_ROUNDOFFS * unit * (1 + np.abs(last)))


def _with_near_ties_swapped(node: Node, scores: Array, unit: float) -> Array | None:
    """The chosen experts if each runner-up wins its near tie. None if there is no near tie."""
    if node.attributes.get("k", 1) == scores.shape[1]:
        return None
    best = _best_experts(node, scores, more=1)
    tied = _contenders(node, scores, unit)[np.arange(len(best)), best[:, -1]]
    best[tied, -2] = best[tied, -1]
    return best[:, :-1] if tied.any() else None


def _routes(node: Node, inputs: Values, chosen: Array) -> Iterator[tuple[Expert, Array, Array]]:
    """Yields each expert that is chosen, its tokens, and a column of their routing weights."""
    if (weights := _router_weights(inputs)) is None:
        weights = special.softmax(inputs[1], 1)
    weights = np.take_along_axis(weights, chosen, 1)
    if node.attributes.get("normalize_routing_weights"):
        weights /= weights.sum(1, keepdims=True)
    for index in np.unique(chosen):
        tokens, ranks = np.nonzero(chosen == index)
        yield Expert(node, inputs, index), tokens, weights[tokens, ranks, None]


def _router_weights(inputs: Values) -> Array | None:
    return inputs[_ROUTER_WEIGHTS] if len(inputs) > _ROUTER_WEIGHTS else None


_ATTRIBUTES = """k normalize_routing_weights use_sparse_mixer activation_type activation_alpha
    activation_beta swiglu_fusion swiglu_limit swiglu_limit_after_activation"""
_QUANTIZED_ATTRIBUTES = f"""{_ATTRIBUTES} accuracy_level block_size quant_type weights_prepacked
    expert_weight_bits fc1_expert_weight_bits fc2_expert_weight_bits fc3_expert_weight_bits"""

KERNELS = {
    "MoE": Kernel(_moe, _ATTRIBUTES, errors=_errors, unspecified=_near_ties),
    "QMoE": Kernel(_moe, _QUANTIZED_ATTRIBUTES, errors=_errors, unspecified=_open_in_qmoe),
}
