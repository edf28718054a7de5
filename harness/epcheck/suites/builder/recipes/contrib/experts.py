"""Recipes for MoE and QMoE, which send each token through a few of many feed-forward networks.

`recipes/__init__.py` explains the notation.
"""

import math
from typing import Any

import numpy as np

from epcheck.suites.builder.choices import NodeChoices
from epcheck.suites.builder.recipes.contrib.block_quantized import packed_codes
from epcheck.suites.builder.recipes.contrib.operands import (
    microsoft,
    token_shape,
    weight,
    weight_scales,
)
from epcheck.suites.builder.recipes.registry import Call, recipe
from epcheck.suites.builder.values import Array, RandomOperand, Shape, small

_LARGEST_INPUT = 30
"""A gated activation squares its input's size, which must still fit float16."""


def _activation(d: NodeChoices) -> dict[str, Any]:
    """Chooses the activation's attributes. Models with quantized experts all have SwiGLU."""
    others = () if d.has("block_size") else (None, "gelu", "silu", "swiglu", "identity")
    name = d.pick("activation_type", ("swiglu", *others))
    if name != "swiglu":
        return {"activation_type": name}
    return {
        "activation_type": name,
        "swiglu_fusion": d.pick("swiglu_fusion", (1,)),
        "activation_alpha": d.pick("activation_alpha", (1.702, 1.0)),
        "activation_beta": d.pick("activation_beta", (1.0, 0.0)),
        "swiglu_limit": d.pick("swiglu_limit", (1.5, None, 7.0)),
    }


def _layer(d: NodeChoices, name: str, shape: Shape, block_size: int | None) -> dict[str, Any]:
    """The inputs for one layer of all experts, whose weights have that shape when unpacked."""
    size = 1 / math.sqrt(shape[2])
    inputs = {"experts_bias": weight(shape[:2], small) if d.flip(f"{name} bias") else None}
    if not d.has("block_size"):
        inputs["experts_weights"] = weight(shape, lambda x: size * x)
    else:
        bits = _bits(d)
        layout = (*shape[:2], shape[2] // block_size) if block_size else shape[:2]
        inputs["experts_weights"] = packed_codes(shape, bits)
        inputs["scales"] = weight_scales(layout, 3 * size / 2**bits, d.dtype)
        if d.pick("with zeros", (False,)):
            inputs["zero_points"] = packed_codes(layout, bits)
    return {f"{name}_{part}": operand for part, operand in inputs.items()}


def _bits(d: NodeChoices) -> int:
    """Chooses the weights' bits. With blocks of 8 bits, providers may round the activations."""
    return d.pick("bits", (4,) if _block_size(d) else (8, 4))


def _block_size(d: NodeChoices) -> int | None:
    return d.pick("block_size", (None, 32, 16, None, 64)) if d.has("block_size") else None


def _width(d: NodeChoices, name: str) -> int:
    """Chooses a width of whole blocks. Below 64, WebGPU's QMoE returns only zeros."""
    size = d.size(name, empty=False, long=False, fixed=True)
    step = _block_size(d) or 8
    return step * math.ceil(max(size, d.pick(f"least {name}", (64, 128, 64))) / step)


def _far_apart(scores: Array) -> Array:
    """Scores of which no two in a row are so close that rounding could reorder them."""
    return np.asarray((np.argsort(scores) - 2) * (0.3 + np.abs(scores[:, :1]) / 8))


@recipe(microsoft("MoE QMoE"), "finite_only")
def experts(d: NodeChoices) -> Call:
    """Tokens, their scores for each expert, and the experts' two or three layers."""
    tokens, count = token_shape(d), d.pick("experts", (4, 8, 3))
    block_size = _block_size(d)
    hidden, inner = _width(d, "hidden"), _width(d, "inner")
    named = _activation(d)
    fusion = named.get("swiglu_fusion")
    named |= _layer(d, "fc1", (count, 2 * inner if fusion else inner, hidden), block_size)
    named |= _layer(d, "fc2", (count, hidden, inner), block_size)
    if fusion == 0 or d.pick("gated", (False,)):
        named |= _layer(d, "fc3", (count, inner, hidden), block_size)
    scores = (math.prod(tokens), count)
    if d.has("block_size"):
        named |= {
            "expert_weight_bits": _bits(d),
            "block_size": block_size,
            "accuracy_level": d.pick("accuracy_level", (None, 1)),
            "weights_prepacked": 0,  # by default the layout is the provider's own
        }
        if d.pick("router_weights", (False,)):
            named["router_weights"] = RandomOperand(scores, lambda x: abs(x) + 0.1, ordinary=True)
    return Call(
        RandomOperand((*tokens, hidden), lambda x: np.clip(x, -_LARGEST_INPUT, _LARGEST_INPUT)),
        RandomOperand(scores, _far_apart, ordinary=True),
        k=d.pick("k", (2, 1, 3)),
        # Providers differ on what a QMoE that isn't normalized means.
        normalize_routing_weights=1 if d.has("block_size") else d.pick("normalize", (1, 0, None)),
        **named,
    )
