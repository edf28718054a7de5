"""Recipes for ONNX Runtime's products of integers, some of which take or return floats.

`recipes/__init__.py` explains the notation.
"""

import math
from dataclasses import replace

import numpy as np

from epcheck.suites.builder.choices import NodeChoices
from epcheck.suites.builder.recipes.contrib.matrices import product_rank
from epcheck.suites.builder.recipes.contrib.operands import (
    layer_width,
    microsoft,
    random_indices,
    token_shape,
    weight,
)
from epcheck.suites.builder.recipes.contrib.quantization import (
    codes,
    product_scale,
    quantized,
    quantized_weights,
    scale,
    zero_point,
)
from epcheck.suites.builder.recipes.layers import product_shapes
from epcheck.suites.builder.recipes.registry import Call, recipe
from epcheck.suites.builder.values import RandomOperand, small


@recipe(microsoft("MatMulIntegerToFloat"), "general")
@recipe(microsoft("DynamicQuantizeMatMul"), "finite_only")
def product_to_float(d: NodeChoices) -> Call:
    """Tokens times weights that may be quantized by column, and a bias."""
    tokens, k, n = token_shape(d), layer_width(d, "k"), layer_width(d, "n")
    b, b_scale, b_zero = quantized_weights(d, (k, n), (n,))
    bias = weight((n,), dtype=b_scale.dtype)
    if d.is_float:
        return Call(RandomOperand((*tokens, k)), b, b_scale, b_zero, bias)
    a, a_scale, a_zero = quantized(d, (*tokens, k))
    return Call(a, b, a_scale, b_scale, a_zero, b_zero, bias)


@recipe(microsoft("QGemm"), "general")
def quantized_gemm(d: NodeChoices) -> Call:
    """A Gemm of bytes with a bias of integers, whose result is quantized or float."""
    m, k, n = d.size("m"), layer_width(d, "k"), layer_width(d, "n")
    a = (k, m) if d.attribute("transA") else (m, k)
    b = (n, k) if d.attribute("transB") else (k, n)
    to_float = d.pick("float result", (False, True, False))
    return Call(
        *quantized(d, a),
        *quantized_weights(d, b, (n,)),
        weight(d.broadcastable((m, n), "bias") if d.rarely("bias") else (n,), lambda x: 311 * x),
        y_scale=None if to_float else product_scale(d, k),
        y_zero_point=None if to_float else zero_point(d.dtype),
        alpha=d.pick("alpha", (None, 0.5, 1.0, 2.0)),
        output_types={0: "float32" if to_float else d.dtype},
    )


@recipe(microsoft("MatMulInteger16"), "general")
def matmul_integer16(d: NodeChoices) -> Call:
    """Data times weights that are too small for the sums to overflow."""
    a, b = product_shapes(d)
    return Call(
        codes(a, d.dtype),
        RandomOperand(b, ordinary=True),
        output_ranks={0: product_rank(a, b)},
        output_types={0: d.dtype.replace("16", "32")},
    )


@recipe(microsoft("MulInteger"), "general")
def mul_integer(d: NodeChoices) -> Call:
    """Two operands with their zero points. The second may broadcast."""
    shape = d.shape(1)
    other = d.broadcastable(shape, "broadcast")
    zero = zero_point(d.dtype)
    return Call(codes(shape, d.dtype), zero, codes(other, d.dtype), zero)


@recipe(microsoft("DynamicQuantizeLSTM"), "finite_only")
def dynamic_lstm(d: NodeChoices) -> Call:
    """Sequences of any lengths, with quantized weights, a bias, initial states and peepholes."""
    direction = d.pick("direction", (None, "reverse", "bidirectional"))
    directions = 2 if direction == "bidirectional" else 1
    length, batch = min(d.small_size("length"), 4), d.small_size("batch")
    width, hidden = (layer_width(d, name, long=False) for name in ("width", "hidden"))
    w, w_scale, zero = quantized_weights(d, (directions, width, 4 * hidden), (4 * hidden,))
    layout = (directions, *w_scale.shape)
    # The CPU provider takes only the middle of the range as a zero point of each channel.
    zero = zero_point(str(w.dtype), layout, spread=1 if w_scale.shape else 8)
    state = RandomOperand((directions, batch, hidden), np.tanh, ordinary=True)
    return Call(
        # The ends of a symmetric range would be ties when they are quantized.
        RandomOperand((length, batch, width), lambda x: np.clip(x, -3.1, 4)),
        w,
        replace(w, shape=(directions, hidden, 4 * hidden)),
        weight((directions, 8 * hidden), small),
        random_indices((batch,), 1, length + 1),
        state,
        state,
        weight((directions, 3 * hidden), small),
        *(scale(d, 0.01 / math.sqrt(width), layout), zero),
        *(scale(d, 0.01 / math.sqrt(hidden), layout), zero),
        hidden_size=hidden,
        direction=direction,
        input_forget=d.pick("input_forget", (None, 1, 0)),
        clip=None,  # implementations differ on what it applies to
        outputs=d.pick("outputs", ((0, 1, 2), (0,), (1, 2), (0, 1, 2))),
        output_ranks={0: 4},
    )
