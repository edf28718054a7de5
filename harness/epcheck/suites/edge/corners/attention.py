"""Corners of the attention operators: each optional part on its own, and prompts of several tiles.

A corner is an edge suite case for a rarely used part of an operator's spec. Most of these turn on a
`feature` of a recipe in `builder/recipes/contrib/`, and leave its others off. They come in float32
and in float16, since many providers have attention in only one of them.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import onnx

from epcheck.suites.builder.choices import ShapeKind
from epcheck.suites.builder.recipes.attention_variants import standard_attention
from epcheck.suites.builder.recipes.contrib import grouped_query, linear_attention
from epcheck.suites.edge.corners.registry import add_corner

Overrides = Mapping[str, Sequence[Any]]

_ON = (True,)
_CAUSAL = {"unidirectional": (1,), "phase": ("prompt", "chunk", "prompt", "step")}
_TILES = {"tokens": (31, 32, 33, 65), "batch": (1, 2)}
_BIASES = {"attention_bias": ("full", "heads", "batch", "shared")}
_WHOLE_ROTATION = {"rotation": ("whole",)}
_WINDOWS = {"local_window_size": (1, 2, 4), "size": (5, 6, 9)}
_SCALES = {"scale": (0.05, 0.4)}
_SOFTCAPS = {"softcap": (2.0, 30.0)}


def _add_corners(
    op: str,
    corners: Mapping[str, Overrides],
    dtypes: Sequence[str] = ("float32", "float16"),
    **fields: Any,
) -> None:
    """Registers a corner for each label and type. In half of its nodes all operands are inputs."""
    modes = "inputs", "usual"
    for label, overrides in corners.items():
        for dtype in dtypes:
            add_corner(label, op, overrides=overrides, dtype=dtype, constant_modes=modes, **fields)


_add_corners(
    "com.microsoft.GroupQueryAttention",
    {
        "tiles": _TILES | {"phase": ("prompt", "prompt", "chunk")},
        "packed": {"packed": _ON},
        "scale": _SCALES,
        "rotary": _WHOLE_ROTATION,
        "interleaved": _WHOLE_ROTATION | {"rotary_interleaved": (1,)},
        "partial": {"rotation": ("partial",), "rotary_interleaved": (None, 1)},
        "packed_rotary": {"packed": _ON, "rotation": ("whole", "partial")},
        "positions": _WHOLE_ROTATION | {"position_ids": _ON},
        "window": _WINDOWS,
        "window_tiles": _TILES | {"local_window_size": (8, 17)},
        "softcap": _SOFTCAPS,
        "sinks": {"head_sink": _ON},
        "smooth": {"smooth_softmax": (1,)},
        "bias": _BIASES,
        "spare": {"spare slots": (1, 7)},
        "ragged_prompts": {"ragged": _ON, "batch": (2, 3), "phase": ("prompt",)},
        "ragged_steps": {"ragged": _ON, "batch": (2, 3), "phase": ("step",)}
        | {"spare slots": (None, 7), "rotation": (None, "whole")},
        "pastless": {"no past": _ON, "phase": ("prompt",)},
        "bidirectional": {"causal": (0,), "phase": ("prompt",)},
        "normalized": _WHOLE_ROTATION | {"normalized": _ON},
        "sliding": _WINDOWS | {"sliding_window_cache": _ON},
        "scores": {"qk_output": (1, 2)},
    },
)
# The cap comes after the scale, and before the bias and the sinks.
_add_corners("com.microsoft.GroupQueryAttention", {"softcap_mixed": _SOFTCAPS}, common=False)
_add_corners(
    "com.microsoft.MultiHeadAttention",
    {
        "causal": _CAUSAL,
        "causal_tiles": _CAUSAL | _TILES,
        "scale": _SCALES,
        "bias": {"bias": _ON},
        "attention_bias": _BIASES,
        "odd_heads": {"head size": (3, 5, 6, 17)},
        "wider_values": {"wider values": (4, 8), "phase": ("prompt", "cross")},
        "lengths": {"mask": ("lengths",)},
        "masked_keys": {"mask": ("right padding", "keys")},
        "masked_pairs": {"mask": ("pairs",)},
        "left_padding": _CAUSAL | {"mask": ("left padding",)},
        "weak_mask": {"mask": ("keys",), "mask_filter_value": (-2.0,)},
        "present": {"present": _ON, "phase": ("prompt", "cross")},
        "split_heads": {"layout": ("split heads",), "phase": ("cross",), "bias": (None, True)},
        "packed_qkv": {"layout": ("packed qkv",), "phase": ("prompt",)},
        "packed_kv": {"layout": ("packed kv",), "phase": ("cross",)},
        "scores": {"scores": _ON},
    },
)
_add_corners(
    "com.microsoft.Attention",
    {
        "causal": _CAUSAL,
        "causal_tiles": _CAUSAL | _TILES,
        "scale": _SCALES,
        "attention_bias": _BIASES | {"phase": ("prompt",)},
        "wider_values": {"wider values": (4, 8), "phase": ("prompt",)},
        "lengths": {"mask": ("lengths",)},
        "starts": {"mask": ("ends and starts",), "size": (6, 8, 9)},
        "masked_keys": {"mask": ("right padding", "keys")},
        "masked_pairs": {"mask": ("pairs",)},
        "weak_mask": {"mask": ("keys",), "mask_filter_value": (-2.0,)},
        "unbiased": {"no bias": _ON},
        "rotary": {"do_rotary": (1,), "head size": (32, 64)},
    },
)
_add_corners("com.microsoft.QAttention", {"causal_tiles": _CAUSAL | _TILES}, ["uint8"])
_add_corners("com.microsoft.QAttention", {"half": {"float type": ("float16",)}}, ["int8"])
# The CUDA provider has this operator only in 16 bits, and for heads of 128.
for _dtype, _sizes in ("float32", (16, 32)), ("float16", (128,)):
    _add_corners(
        "com.microsoft.SparseAttention",
        {"mixed": {"head size": _sizes}},
        [_dtype],
        make=grouped_query.sparse_attention,
        common=False,
    )
_add_corners(
    "com.microsoft.PagedAttention",
    {
        "softcap": _SOFTCAPS,
        "normalized": {"normalized": _ON},
        "present": {"present": _ON},
        "slots": {"slot_mapping": _ON},
    },
    ["float16"],
)
_add_corners(
    "com.microsoft.LinearAttention",
    {"window": {"state_window": (2, 4)}, "shared_keys": {"shared keys": _ON, "heads": ((2, 4),)}},
)
_add_corners("com.microsoft.CausalConvWithState", {"window": {"state_window": (2, 4)}})
_add_corners(
    "Attention",
    {
        "causal_tiles": _TILES | {"is_causal": (1,)},
        "masked_tiles": _TILES | {"causal mask": _ON},
        "causal_past": {"is_causal": (1,), "past": (3, 8)},
        "wider_values": {"wider values": (4, 8), "past": (None, 3)},
        "softcap": _SOFTCAPS | {"causal mask": (None, True)},
        "scores": {"qk_matmul_output_mode": (0, 1, 2, 3)},
        "softmax_precision": {"softmax_precision": (onnx.TensorProto.FLOAT,)},
    },
    make=standard_attention,
)
_add_corners(
    "Attention",
    {"outside_cache": {"spare slots": (4, 9), "is_causal": (None, 1)}},
    make=standard_attention,
    opset=24,
)

# These two are newer than the opsets that the other families use, and than the oldest onnx.
_FIRST_OPSET_WITH_STATE = 27
for _op, _make, _overrides in (
    ("LinearAttention", linear_attention.linear_attention, {"heads": ((2, 2), (4, 2), (3, 1))}),
    ("CausalConvWithState", linear_attention.causal_conv, {"dilation": (None,)}),
):
    if onnx.defs.has(_op, _FIRST_OPSET_WITH_STATE):
        _fields: dict[str, Any] = {"make": _make, "opset": _FIRST_OPSET_WITH_STATE}
        _add_corners(_op, {"plain": _overrides}, **_fields)
        _add_corners(_op, {"mixed": _overrides}, common=False, node_count=6, **_fields)
        _add_corners(_op, {"tiled": _overrides}, shape_kind=ShapeKind("tiled"), **_fields)
