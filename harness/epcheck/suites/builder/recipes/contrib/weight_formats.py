"""Recipes for the operators on ggml's blocks, on small floats, and on cuBLASLt's int8 matrices.

`recipes/__init__.py` explains the notation.
"""

from typing import Any

import numpy as np

from epcheck.suites.builder.choices import NodeChoices
from epcheck.suites.builder.recipes.contrib.operands import (
    microsoft,
    random_indices,
    token_shape,
    weight,
    weight_codes,
    weight_scales,
)
from epcheck.suites.builder.recipes.registry import Call, recipe
from epcheck.suites.builder.schemas import onnx_type
from epcheck.suites.builder.values import Array, RandomOperand, Shape

_GGML_BLOCKS = {2: (32, 18), 8: (32, 34), 6: (32, 22), 20: (32, 18), 42: (64, 18), 1: (1, 2)}
"""By `packed_type`, the elements and the bytes of a block."""
BY_COLUMN, BY_ROW, _BY_32_COLUMNS = range(3)


def _ggml_rows(d: NodeChoices, rows: int) -> tuple[RandomOperand, dict[str, Any]]:
    """Packed weights, and the attributes that describe a row."""
    packed_type, width = d.pick("packed_type", list(_GGML_BLOCKS)), d.pick("K", (64, 256, 192))
    elements, size = _GGML_BLOCKS[packed_type]

    def with_small_scales(codes: Array) -> Array:
        """Sets the exponent of the float16 that each block starts with."""
        blocks = codes.reshape(-1, size).copy()
        blocks[:, 1] = blocks[:, 1] & 0x87 | 0x18
        return blocks.reshape(codes.shape)

    packed = weight_codes((rows, width // elements * size), constrain=with_small_scales)
    return packed, {"packed_type": packed_type, "K": width}


@recipe(microsoft("GatherPacked"), "movement", main_input=1, scalable=False)
def gather_packed(d: NodeChoices) -> Call:
    """A packed table, and indices that may be out of range."""
    rows, to = d.pick("rows", (7, 33)), d.pick("output_dtype", ("float32", "float16"))
    (table, settings), shape = _ggml_rows(d, rows), token_shape(d)
    indices = random_indices(shape, -2, rows + 2)
    declared: dict[str, Any] = {"output_ranks": {0: len(shape) + 1}, "output_types": {0: to}}
    return Call(table, indices, output_dtype=onnx_type(to), **settings, **declared)


@recipe(microsoft("MatMulPacked"), "finite_only", scalable=False)
def matmul_packed(d: NodeChoices) -> Call:
    """Tokens and packed weights."""
    outputs = d.pick("N", (8, 33, 64))
    packed, settings = _ggml_rows(d, outputs)
    return Call(RandomOperand((*token_shape(d), settings["K"])), packed, N=outputs, **settings)


@recipe(
    microsoft("MatMulBlockQuantizedFp4Weight MatMulBlockQuantizedFp8Weight"),
    "finite_only",
    scalable=False,
)
def matmul_small_floats(d: NodeChoices) -> Call:
    """Tokens, and weights whose last block may be partial. The activations aren't quantized."""
    outputs, width = d.pick("N", (8, 33, 64)), d.pick("K", (128, 48, 256))
    block = d.pick("block_size", (None, 32))
    x, bias = RandomOperand((*token_shape(d), width)), weight((outputs,))
    named: dict[str, Any] = {"bias": bias if d.flip("bias") else None, "block_size": block}
    if "Fp8" in d.op:
        scales = weight_scales((outputs, -(-width // (block or 128))), 0.05, "float32")
        return Call(x, weight((outputs, width), dtype="float8_e4m3fn"), scales, **named)
    # These bytes are the 8-bit floats from 0.5 to 1.875.
    scales = weight_codes((outputs, -(-width // (block or 16))), constrain=lambda x: x % 16 + 0x30)
    codes, shared = weight_codes((outputs, width // 2)), weight_scales((), 0.05, "float32")
    return Call(x, codes, scales, shared, **named)


@recipe(microsoft("GemmFloat8"), "finite_only", ("float32",), scalable=False)
def gemm_float8(d: NodeChoices) -> Call:
    """A product of float32 matrices. The kernel doesn't implement 8-bit floats."""
    rows, inner, columns = (4 * d.small_size(name) for name in ("rows", "inner", "columns"))
    trans_a, trans_b, has_addend = d.attribute("transA"), d.attribute("transB"), d.flip("C")
    return Call(
        RandomOperand((inner, rows) if trans_a else (rows, inner)),
        RandomOperand((columns, inner) if trans_b else (inner, columns), ordinary=True),
        C=RandomOperand((rows, columns), ordinary=True) if has_addend else None,
        beta=d.attribute("beta") if has_addend else None,
        transA=trans_a,
        transB=trans_b,
        output_types={0: "float32"},
    )


def _matrices(d: NodeChoices) -> Shape:
    """Chooses a batch of matrices whose rows are whole panels of 32 columns."""
    return d.pick("batch", (2, 1)), d.small_size("rows"), d.pick("columns", (64, 32, 160))


def int8_codes(shape: Shape) -> RandomOperand:
    """Data from the whole range of int8."""
    return RandomOperand(shape, dtype="int8", usual_kind="full")


@recipe(microsoft("QuantizeWithOrder"), "finite_only", scalable=False)
def quantize_with_order(d: NodeChoices) -> Call:
    """Floats that fit float16, and a scale that is a power of two."""
    x = RandomOperand(_matrices(d), lambda x: np.clip(x, -500, 500))
    order = d.pick("order_output", (BY_ROW, _BY_32_COLUMNS, BY_COLUMN))
    return Call(x, 2.0 ** d.pick("exponent", (-5, -3)), order_input=BY_ROW, order_output=order)


@recipe(microsoft("DequantizeWithOrder"), "general", scalable=False)
def dequantize_with_order(d: NodeChoices) -> Call:
    """Codes and their scale."""
    to, order = d.pick("to", ("float32", "float16")), d.pick("order", (BY_ROW, _BY_32_COLUMNS))
    orders: dict[str, Any] = {"order_input": order, "order_output": BY_ROW}
    return Call(int8_codes(_matrices(d)), 0.037, to=onnx_type(to), output_types={0: to}, **orders)


@recipe(microsoft("QOrderedGelu QOrderedLayerNormalization"), "general", scalable=False)
def ordered_layer(d: NodeChoices) -> Call:
    """Codes that are stored by row, with the scales of the input and the output."""
    shape, scale = _matrices(d), d.pick("scale", (0.031, 0.011))
    gain = weight(shape[-1:], dtype=d.pick("weight type", ("float32", "float16")))
    return Call(
        int8_codes(shape),
        scale,
        scale=gain,
        B=gain if d.flip("B") else None,
        scale_Y=1.7 * scale,
        order_X=BY_ROW,
        order_Y=BY_ROW,
    )
