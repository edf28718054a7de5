"""Corners of the operators whose weights are quantized in blocks, and of mixtures of experts.

`corners/__init__.py` explains the notation.
"""

import math
from dataclasses import replace

from epcheck.suites.builder.choices import NodeChoices
from epcheck.suites.builder.recipes import Call
from epcheck.suites.builder.recipes.contrib.operands import (
    microsoft,
    random_indices,
    weight,
    weight_scales,
)
from epcheck.suites.builder.recipes.movement import with_size
from epcheck.suites.builder.values import RandomOperand
from epcheck.suites.edge.corners.layers import blocks_at_other_ranks
from epcheck.suites.edge.corners.registry import add_corner, corner, usual_call

_MATMUL, _GATHER = microsoft("MatMulNBits"), microsoft("GatherBlockQuantized")
_EXACT = {"accuracy_level": (None,)}

for _dtype in "float32", "float16":
    for _bits in 2, 4, 8:
        _settings = {"bits": (_bits,), "k": (1, 3, 2, 5), **_EXACT}
        add_corner(f"bits{_bits}", _MATMUL, dtype=_dtype, overrides=_settings)
        # K ends inside the last block.
        _partial = {**_settings, "missing columns": (8, 1, 12, 5)}
        add_corner(f"partial{_bits}", _MATMUL, dtype=_dtype, overrides=_partial)
    # Providers have other kernels for the single row of a decoding step.
    _one_row = {"tokens": (1,), "batch0": (1,), "bits": (4, 8, 4), **_EXACT}
    add_corner("one_row", _MATMUL, dtype=_dtype, overrides=_one_row, node_count=6)
    add_corner("float_zeros", _MATMUL, dtype=_dtype, overrides={"zero_points": ("float",)})
    add_corner("bias", _MATMUL, dtype=_dtype, overrides={"with bias": (True,), **_EXACT})
add_corner("block256", _MATMUL, overrides={"block_size": (256,), **_EXACT})
add_corner("level2", _MATMUL, overrides={"accuracy_level": (2, 3)})
add_corner("level4", _MATMUL, overrides={"accuracy_level": (4,), "bits": (4, 8)}, node_count=6)
add_corner("ranks", _MATMUL, overrides={"rank": (1, 4)})
add_corner("fed", _MATMUL, overrides={"bits": (4, 8), **_EXACT}, constant_modes=("inputs",))


@corner("flat", _MATMUL, overrides=_EXACT)
def flat_scales(d: NodeChoices) -> Call:
    """Scales and zero points as vectors, which older quantizers wrote."""
    call = usual_call(d)
    scales, zeros = call.operands[2], call.named["zero_points"]
    call.operands[2] = replace(scales, shape=(math.prod(scales.shape),))
    call.named["zero_points"] = zeros and replace(zeros, shape=(math.prod(zeros.shape),))
    return call


@corner("groups", _MATMUL, overrides=_EXACT)
def reordered_columns(d: NodeChoices) -> Call:
    """Each column names the block whose scale it has, as GPTQ's activation order needs."""
    call = usual_call(d)
    call.named["g_idx"] = d.random("g_idx").permutation(call.named["K"]) // call.named["block_size"]
    return call


@corner("odd", microsoft("MatMulBnb4"), overrides={"block_size": (16,)})
def odd_bnb4(d: NodeChoices) -> Call:
    """An odd number of weights, so that rows start in the middle of a byte."""
    call, k, n = usual_call(d), d.pick("odd k", (7, 33)), d.pick("odd n", (3, 5, 9))
    _, packed, scales = call.operands
    packed = replace(packed, shape=(math.ceil(n * k / 2),))
    scales = replace(scales, shape=(math.ceil(n * k / 16),))
    return Call(RandomOperand((2, k)), packed, scales, **{**call.named, "K": k, "N": n})


@corner("untransposed", microsoft("MatMulBnb4"), overrides={"k": (16,), "n": (32,)})
def backward_bnb4(d: NodeChoices) -> Call:
    """The product of a backward pass. The weights are square, so that ignoring this is safe."""
    call = usual_call(d)
    call.named["transB"] = 0
    return call


# The zero points of a row end in the middle of a byte.
_ODD_BLOCKS = {"zero_points": (True,), "whole bytes": (False,), "columns": (3, 1, 5)}
add_corner("odd_blocks", _GATHER, overrides={**_ODD_BLOCKS, "storage": (("uint8", 4),)})
add_corner("odd_int4", _GATHER, overrides={**_ODD_BLOCKS, "storage": (("int4", 4), ("uint4", 4))})
add_corner("bits2", _GATHER, overrides={"storage": (("uint8", 2),), "columns": (4, 8)})
add_corner("odd_bits2", _GATHER, overrides={**_ODD_BLOCKS, "storage": (("uint8", 2),)})
add_corner("partial", _GATHER, overrides={"missing columns": (8, 2, 14)})


@corner("outside", _GATHER)
def indices_out_of_range(d: NodeChoices) -> Call:
    """Indices beyond either end of the table, which give zeros."""
    call = usual_call(d)
    table, indices = call.operands[:2]
    call.operands[1] = random_indices(indices.shape, -2 * table.shape[0], 2 * table.shape[0])
    return call


@corner("axes", _GATHER, node_count=9)
def other_axes(d: NodeChoices) -> Call:
    """A table of rank 3, gathered and quantized along each pair of its axes."""
    gather_axis, quantize_axis = divmod(d.index, 3)
    shape, dtype = with_size((3, 2, 4), quantize_axis, 40), d.pick("storage", ("int4", "uint4"))
    blocks, indices = with_size(shape, quantize_axis, 3), d.pick("indices", ((5,), (), (2, 3)))
    return Call(
        weight(shape, dtype=dtype),
        random_indices(indices, -shape[gather_axis], shape[gather_axis]),
        weight_scales(blocks, 0.1),
        weight(blocks, dtype=dtype),
        block_size=16,
        gather_axis=d.maybe_negative(gather_axis, 3),
        quantize_axis=quantize_axis,
        output_ranks={0: 2 + len(indices)},
    )


for _dtype in "int4", "uint4":
    add_corner(
        "nibbles",
        "DequantizeLinear",
        make=blocks_at_other_ranks,
        opset=21,
        dtype=_dtype,
        overrides={"axis count": (2, 3)},
    )

_MOE, _QMOE = microsoft("MoE"), microsoft("QMoE")
# Only CUDA has the other layouts of gates, and its QMoE has no float32.
for _fusion, _label in (0, "separate"), (2, "concatenated"):
    _gates = {"activation_type": ("swiglu",), "swiglu_fusion": (_fusion,)}
    add_corner(_label, f"{_MOE} {_QMOE}", dtype="float16", overrides=_gates, node_count=2)
_GATED = {"activation_type": ("silu",), "gated": (True,)}
add_corner("gated", f"{_MOE} {_QMOE}", dtype="float16", overrides=_GATED, node_count=2)
add_corner("ungated", _QMOE, overrides={"activation_type": ("relu", "gelu", "silu", "identity")})
_NARROW = {"least hidden": (32, 16, 96), "least inner": (48, 32, 16), "block_size": (None, 16)}
add_corner("narrow", _QMOE, overrides=_NARROW)
add_corner("bits2", _QMOE, overrides={"bits": (2,)})
# These two may round the activations to int8. Several experts for each token average that out.
_AVERAGED = {"block_size": (32,), "k": (3,), "swiglu_limit": (None,), "activation_beta": (1.0,)}
add_corner("level4", _QMOE, overrides={"accuracy_level": (4,), **_AVERAGED}, node_count=2)
add_corner("blocks8", _QMOE, overrides={"bits": (8,), **_AVERAGED}, node_count=2)
add_corner("zeros", _QMOE, overrides={"with zeros": (True,)}, node_count=6)
add_corner("router_weights", _QMOE, overrides={"router_weights": (True,)})
add_corner("one_row", f"{_MOE} {_QMOE}", overrides={"tokens": (1,), "batch0": (1,)})
