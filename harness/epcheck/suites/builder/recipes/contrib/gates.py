"""Recipes for SiLU gates, routers, hyper-connections and the fused dropouts.

`recipes/__init__.py` explains the notation.
"""

import math
from typing import Any

import numpy as np

from epcheck.suites.builder.choices import NodeChoices
from epcheck.suites.builder.recipes.contrib.operands import (
    by_name,
    layer_width,
    microsoft,
    token_shape,
    weight,
)
from epcheck.suites.builder.recipes.registry import Call, recipe
from epcheck.suites.builder.values import RandomOperand, Shape


def projection(inputs: int, outputs: int) -> RandomOperand:
    """A matrix of weights under which values keep their size."""
    return weight((inputs, outputs), lambda x: x / math.sqrt(2 * inputs))


def _second_input(shape: Shape) -> RandomOperand:
    return RandomOperand(shape, ordinary=True)


@recipe(microsoft("BiasDropout BitmaskBiasDropout BitmaskDropout"), "unary")
def dropout(d: NodeChoices) -> Call:
    """Data with a bias and a residual. It is not in training, or the ratio is 0."""
    shape, training = d.shape(min_rank=1, empty=False), d.pick("training", (None, False, True))
    bias = _second_input(shape if d.rarely("full bias") else shape[-1:])
    return Call(
        RandomOperand(shape),
        bias=bias,
        residual=_second_input(shape) if d.flip("residual") else None,
        ratio=np.array(0.0 if training else 0.25, np.float32),
        training_mode=training,
        output_ranks={1: 1} if "Bitmask" in d.op else None,
    )


@recipe(microsoft("ScaledSiLU"), "finite_only")
def scaled_silu(d: NodeChoices) -> Call:
    """Data, and perhaps a scale that overrides `alpha`."""
    return Call(RandomOperand(d.shape()), _second_input(()))


def _swiglu_settings(d: NodeChoices) -> dict[str, Any]:
    return {
        "limit": d.pick("limit", (None, 1.5, 7.0, -1.0)),
        "activation_alpha": d.pick("activation_alpha", (None, 1.702)),
        "activation_beta": d.pick("activation_beta", (None, 1.0)),
    }


@recipe(microsoft("SwiGLU"), "finite_only")
def swiglu(d: NodeChoices) -> Call:
    """A gate and a linear half, as two tensors or side by side in one."""
    tokens, width, apart = token_shape(d), layer_width(d, "width"), d.flip("apart")
    return Call(
        RandomOperand((*tokens, width if apart else 2 * width)),
        up=_second_input((*tokens, width)) if apart else None,
        round_activation=d.pick("round_activation", (None, 1)),
        **_swiglu_settings(d),
    )


@recipe(microsoft("RouterGateUpProj"), "finite_only", scalable=False)
def router_projection(d: NodeChoices) -> Call:
    """Tokens, and the weights of a router and of a shared expert."""
    width, inner = d.pick("width", (64, 256, 24)), d.pick("inner", (16, 64, 5))
    experts = d.pick("router_size", (8, 32, 3))
    x = RandomOperand((*token_shape(d), width), lambda x: np.clip(x, -30, 30))
    weights = projection(width, experts + 2 * inner)
    return Call(x, weights, router_size=experts, **_swiglu_settings(d))


@recipe(microsoft("MoEGroupRouter"), "finite_only", scalable=False)
def group_router(d: NodeChoices) -> Call:
    """Logits and biases for groups of experts, of which the chosen groups have enough."""
    groups, size = d.pick("n_group", (4, 1, 8)), d.pick("group size", (4, 3, 32))
    active = min(d.pick("topk_group", (2, 1, 3)), groups)
    return Call(
        RandomOperand((*token_shape(d), groups * size), lambda x: np.maximum(x, -8)),
        weight((groups * size,), lambda x: x / 8, "float32"),
        n_group=groups,
        topk_group=active,
        top_k=min(d.pick("top_k", (2, 1, 8)), active * size),
        group_topk=d.pick("group_topk", (None, 1, 5)),
        router_sentinel=d.pick("router_sentinel", (None, -99.0)),
        output_ranks={0: 2},
    )


class _Streams:
    """The shapes of a hyper-connection's operands."""

    def __init__(self, d: NodeChoices) -> None:
        self.tokens, self.width = token_shape(d), layer_width(d, "width")
        self.branches, flat = d.pick("branches", (4, 2, 3, 1)), d.flip("flattened")
        self.num_branches = self.branches if flat else None
        last = (self.branches * self.width,) if flat else (self.branches, self.width)
        self.operand = RandomOperand((*self.tokens, *last))

    def gates(self, d: NodeChoices) -> RandomOperand:
        """A gate for each branch, or for each of its elements."""
        last = d.pick("gates", ((), (1,), (self.width,)))
        return _second_input((*self.tokens, self.branches, *last))


@recipe(microsoft("BranchwiseRMSNorm"), "finite_only")
def branchwise_norm(d: NodeChoices) -> Call:
    """Streams, and a scale that they may share."""
    s = _Streams(d)
    shape = d.pick("scale shape", ((s.branches * s.width,), (s.branches, s.width), (s.width,)))
    return Call(s.operand, weight(shape), num_branches=s.num_branches)


@recipe(microsoft("HyperConnectionPreMix"), "finite_only")
def pre_mix(d: NodeChoices) -> Call:
    """Streams, and the gates by which they are summed."""
    s = _Streams(d)
    return Call(
        s.operand,
        s.gates(d),
        num_branches=s.num_branches,
        reduction_scale=d.pick("reduction_scale", (None, 0.3)),
        output_ranks={0: len(s.tokens) + 1},
    )


@recipe(microsoft("HyperConnectionPostMix"), "finite_only")
def post_mix(d: NodeChoices) -> Call:
    """Streams, a block's output with its gates, and a matrix that mixes the streams."""
    s = _Streams(d)
    block, among = (*s.tokens, s.width), (*s.tokens, s.branches, s.branches)
    operands = s.operand, _second_input(block), s.gates(d), _second_input(among)
    return Call(*operands, num_branches=s.num_branches)


@recipe(microsoft("HyperConnectionLowRankMix"), "finite_only", scalable=False)
def low_rank_mix(d: NodeChoices) -> Call:
    """Streams, the weights of the gates, and perhaps the previous block's output and gates."""
    tokens, branches = token_shape(d), d.pick("branches", (4, 2, 3))
    width, rank = d.pick("width", (32, 64, 12)), d.pick("low rank", (8, 32, 5))
    total = branches * width
    weights = projection(total, rank), projection(rank, total), projection(total, branches)
    operands = [RandomOperand((*tokens, total)), weight((total,)), *weights]
    if d.flip("prologue"):
        operands += [_second_input((*tokens, width)), _second_input((*tokens, branches))]
    factors = "gate_mul", "gate_div", "silu_alpha", "reduction_scale"
    settings: dict[str, Any] = {name: d.pick(name, (None, 2.0, 0.3)) for name in factors}
    return Call(**by_name(d, *operands), num_branches=branches, **settings)


@recipe(microsoft("EngramGate"), "finite_only")
def engram_gate(d: NodeChoices) -> Call:
    """Keys and queries for each branch, a shared value, and the scales of the normalizations."""
    tokens, row = token_shape(d, 3, 3), (d.pick("branches", (4, 1, 3)), layer_width(d, "width"))
    normalized = d.flip("normalized output")
    return Call(
        RandomOperand((*tokens, *row)),
        _second_input((*tokens, *row)),
        _second_input((*tokens, row[1])),
        weight(row),
        weight(row),
        conv_norm_scale=weight(row) if normalized else None,
        outputs=2 if normalized else 1,
    )
