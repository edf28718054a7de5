"""Kernels for hyper-connections, which keep several residual streams (branches) side by side."""

import math

import numpy as np

from epcheck.oracle.float_types import Array
from epcheck.oracle.kernels.attention.operands import (
    Operand,
    exact,
    moved,
    require,
    tracking_kernel,
)
from epcheck.oracle.kernels.fused.steps import RoundingSteps
from epcheck.oracle.kernels.kernel import Node, Roundoffs

_EPSILON = float(np.float32(1e-5))
_SMALLEST_DOT = 1e-6


def _grouped(node: Node, x: Array) -> Array:
    """The streams as (..., branches, width). They are flattened if `num_branches` is set."""
    count = node.attributes.get("num_branches")
    return x.reshape(*x.shape[:-1], count, x.shape[-1] // count) if count else x


def _reshaped(x: Operand, shape: tuple[int, ...]) -> Operand:
    return moved(lambda part: part.reshape(shape), x)


def _gates(mix: Array, streams: Array) -> Array:
    """The gates of each branch or of each element, in a shape that broadcasts to the streams."""
    if mix.shape == streams.shape[:-1]:
        return mix[..., None]
    return mix if mix.shape == (*streams.shape[:-1], 1) else mix.reshape(streams.shape)


def _branchwise_norm(
    node: Node, roundoffs: Roundoffs, x: Array, scale: Array | None = None
) -> list[Operand]:
    streams, epsilon = _grouped(node, x), node.attributes.get("epsilon", _EPSILON)
    factor = 1.0 if scale is None else scale.reshape(-1, streams.shape[-1])
    return [_reshaped(RoundingSteps(roundoffs).rms_norm(streams, factor, epsilon), x.shape)]


def _pre_mix(node: Node, roundoffs: Roundoffs, x: Array, mix: Array) -> list[Operand]:
    steps, streams = RoundingSteps(roundoffs), _grouped(node, x)
    total = steps.sum(steps.multiply(streams, _gates(mix, streams)), -2)
    return [steps.multiply(total, node.attributes.get("reduction_scale", 1.0))]


def _post_mix(
    node: Node, roundoffs: Roundoffs, x: Array, block: Array, mix: Array, among: Array | None = None
) -> list[Operand]:
    steps, streams = RoundingSteps(roundoffs), _grouped(node, x)
    mixed = exact(streams) if among is None else steps.matmul(among.swapaxes(-1, -2), streams)
    injected = steps.multiply(_gates(mix, streams), block[..., None, :])
    return [_reshaped(steps.add(mixed, injected), x.shape)]


def _low_rank_mix(
    node: Node,
    roundoffs: Roundoffs,
    x: Array,
    scale: Array,
    down: Array,
    up: Array,
    inject: Array,
    block: Array | None = None,
    block_gate: Array | None = None,
) -> list[Operand]:
    steps, streams, setting = RoundingSteps(roundoffs), exact(_grouped(node, x)), node.attributes
    if block is not None and block_gate is not None:
        streams = steps.add(streams, steps.multiply(block_gate[..., None], block[..., None, :]))
    scale = scale.reshape(streams.shape[-2:])
    normalized = _reshaped(
        steps.rms_norm(streams, scale, setting.get("epsilon", _EPSILON)), x.shape
    )
    hidden = steps.multiply(steps.matmul(normalized, down), setting.get("silu_alpha", 1.0))
    gated = steps.multiply(normalized, steps.sigmoid(steps.matmul(steps.silu(hidden), up)))
    logits = steps.multiply(steps.matmul(normalized, inject), 1 / setting.get("gate_div", 1.0))
    total = steps.sum(_reshaped(gated, streams.shape), -2)
    return [
        steps.multiply(total, setting.get("reduction_scale", 1.0)),
        steps.multiply(steps.sigmoid(logits), setting.get("gate_mul", 1.0)),
        _reshaped(streams, x.shape),
    ]


def _signed_root(x: Array) -> Array:
    return np.asarray(np.sign(x) * np.sqrt(np.maximum(np.abs(x), _SMALLEST_DOT)))


def _engram_gate(
    node: Node,
    roundoffs: Roundoffs,
    key: Array,
    query: Array,
    value: Array,
    key_scale: Array,
    query_scale: Array,
    output_scale: Array | None = None,
) -> list[Operand]:
    steps, epsilon = RoundingSteps(roundoffs), node.attributes.get("epsilon", _EPSILON)
    keys = steps.rms_norm(key, key_scale, epsilon)
    products = steps.multiply(keys, steps.rms_norm(query, query_scale, epsilon))
    dot = steps.multiply(steps.sum(products, -1), 1 / math.sqrt(key.shape[-1]))
    # The root is steep near 0, and jumps there. A step of four errors finds what may reach that.
    root = _signed_root(dot.value)
    above, below = (np.abs(_signed_root(dot.value + n * dot.error) - root) for n in (4, -4))
    gate = steps.sigmoid(Operand(root, np.maximum(above, below) / 4))
    gated = steps.multiply(gate[..., None], value[..., None, :])
    if output_scale is None:
        require(len(node.outputs) == 1, "the normalized output needs its scale")
        return [gated]
    return [gated, steps.rms_norm(gated, output_scale, epsilon)]


KERNELS = {
    "com.microsoft.BranchwiseRMSNorm": tracking_kernel(_branchwise_norm, "epsilon num_branches"),
    "com.microsoft.HyperConnectionPreMix": tracking_kernel(
        _pre_mix, "num_branches reduction_scale"
    ),
    "com.microsoft.HyperConnectionPostMix": tracking_kernel(_post_mix, "num_branches"),
    "com.microsoft.HyperConnectionLowRankMix": tracking_kernel(
        _low_rank_mix, "epsilon gate_div gate_mul num_branches reduction_scale silu_alpha"
    ),
    "com.microsoft.EngramGate": tracking_kernel(_engram_gate, "epsilon"),
}
