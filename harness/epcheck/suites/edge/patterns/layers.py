"""Patterns of products, convolutions and quantizers, with the nodes that get folded into them.

Each pattern returns a subgraph for the edge suite's `fusions` cases, and its name is in their ids.
`fed(*shape)` is an input, `weight(*shape)` an initializer, and `x.then(op)` a node. `pick` returns
one of its arguments, and so gives the pattern several forms. `patterns/__init__.py` says more.
"""

from typing import Any

import numpy as np

from epcheck.suites.builder.values import positive
from epcheck.suites.edge.patterns.expression import (
    CASE_TYPE,
    FormPicker,
    Term,
    apply,
    fed,
    pattern,
    weight,
)


def _activated(pick: FormPicker, x: Term) -> Term:
    """Applies one of the activations that kernels fuse."""
    return pick(
        x.then("Relu"),
        x.then("LeakyRelu", alpha=0.25),
        x.then("LeakyRelu"),
        x.then("Clip", -1, 2),
        x.then("Clip", None, 1),
        x.then("Sigmoid"),
        x.then("Tanh"),
        x.then("HardSigmoid", alpha=0.5, beta=0.25),
        x.then("Elu", alpha=2.0),
        x.then("Selu"),
    )


def normalized(x: Term, channels: int, epsilon: float | None) -> Term:
    """Applies BatchNormalization with random statistics."""
    statistics = (*(weight(channels) for _ in range(3)), weight(channels, constrain=positive))
    return x.then("BatchNormalization", *statistics, epsilon=epsilon)


def _convolved(pick: FormPicker, op: str = "Conv") -> Term:
    """A convolution with four channels of 4 by 4, so that a constant fits the wrong axis too."""
    group, bias = pick(1, 2, 4), pick(weight(4), None)
    return fed(1, 4, 4, 4).then(op, weight(4, 4 // group, 3, 3), bias, group=group, pads=[1] * 4)


@pattern("float32 float16 float64 int32")
def matmul_bias(pick: FormPicker) -> Term:
    """MatMul and Add, which make a Gemm only for some ranks and biases."""
    a, b = pick(((4, 3), (3, 4)), ((2, 4, 3), (3, 4)), ((3,), (3, 4)), ((4, 3), (3,)))
    return fed(*a) @ weight(*b) + weight(*pick((4,), (4, 1), (4, 4), (1,), (), (1, 1, 4)))


@pattern("float32 float16 float64 int32")
def matmul_scale(pick: FormPicker) -> Term:
    """MatMul with a factor on an operand or on the result."""
    a, b = fed(*pick((2, 4, 4), (4,))), fed(*pick((4, 4), (4,)))
    return pick(a @ b / 4, (a * 3) @ b, a @ (b / 2), a @ b * 3, (a * weight(4)) @ b)


@pattern()
def matmul_transpose(pick: FormPicker) -> Term:
    """MatMul of a transposed operand. Only some permutations swap just the matrix axes."""
    perm = pick([1, 0], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [1, 2, 0, 3], [0, 1])
    transposed = fed(*[3] * len(perm)).then("Transpose", perm=perm)
    other = fed(*pick([3] * len(perm), [3], [3, 3], [2, 3, 3, 3, 3]))
    return pick(transposed @ other, other @ transposed)


@pattern()
def gemm_neighbours(pick: FormPicker) -> Term:
    """Gemm between Transposes and sums, which its attributes and bias can absorb."""
    a, b = fed(4, 4), weight(4, 4)
    a = pick(a, a.then("Transpose"), a.then("Transpose", perm=[0, 1]))
    arguments: dict[str, Any] = pick({}, {"transA": 1}, {"transB": 1, "alpha": 2.0}, {"beta": 0.5})
    y = a.then("Gemm", b, pick(None, weight(4)), **arguments)
    return pick(
        y.then("Sum", fed(4)), y.then("Transpose"), y + fed(4, 1), y.then("Sum", fed(2, 4, 4))
    )


@pattern("float32 float16")
def gemm_activation(pick: FormPicker) -> Term:
    """Gemm and an activation."""
    return _activated(pick, fed(3, 4).then("Gemm", weight(4, 4), weight(4), alpha=0.5))


@pattern("float32 float16")
def matmul_batch_norm(pick: FormPicker) -> Term:
    """MatMul and BatchNormalization, whose channels are not always the product's columns."""
    y = fed(*pick((4, 3), (4, 4, 3))) @ weight(3, 4)
    y = pick(y, y.then("Transpose"), y.then("Reshape", shape=[-1, 4]))
    return normalized(y, 4, pick(0.5, None))


@pattern("float32 float16")
def conv_batch_norm(pick: FormPicker) -> Term:
    """Conv or ConvTranspose, and BatchNormalization."""
    return normalized(_convolved(pick, pick("Conv", "ConvTranspose")), 4, pick(0.5, None))


@pattern("float32 float16")
def conv_arithmetic(pick: FormPicker) -> Term:
    """Conv with a factor or a summand, which is by channel in only some forms."""
    y, shape = _convolved(pick), pick((4, 1, 1), (1, 4, 1, 1), (4,), (4, 1), (), (4, 1, 1, 1))
    return pick(y * weight(*shape) + weight(*shape), y + weight(*shape), y * weight(*shape))


@pattern("float32 float16")
def conv_activation(pick: FormPicker) -> Term:
    """Conv and an activation, perhaps with a residual sum that broadcasts in between."""
    y = _convolved(pick)
    return _activated(pick, pick(y, y + fed(1, 4, 4, 4), y + fed(1, 4, 1, 1), y + fed(2, 4, 4, 4)))


@pattern("float32")
def blocked_convs(pick: FormPicker) -> Term:
    """Convolutions with enough channels for a blocked layout, and the nodes that must follow it."""
    channels = pick(16, 12)
    x = fed(1, channels, 4, 4)
    a, b = (x.then("Conv", weight(channels, channels, 1, 1), weight(channels)) for _ in "ab")
    pooled = b.then("GlobalAveragePool")
    doubled = np.array([1, 1, 2, 2], np.float32)
    return pick(
        (a + b).then("Relu"),
        a * pooled,
        a + pooled,
        a.then("Concat", b, axis=1),
        a.then("Concat", b, axis=2),
        a.then("MaxPool", kernel_shape=[2, 2], dilations=[2, 2]),
        a.then("AveragePool", kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=1),
        a.then("Resize", None, doubled, mode="linear"),
        a.then("Resize", None, doubled, nearest_mode="ceil"),
        normalized(a.then("Relu"), channels, 0.5),
    )


@pattern("float32 float16", (18, 11))
def padded_window(pick: FormPicker) -> Term:
    """Pad before a convolution or a pool, whose own padding can replace it in only some forms."""
    pads = pick([0, 0, 1, 1] * 2, [0, 0, 1, 0, 0, 0, 0, 2], [0, 0, -1, 1] * 2, [1, 0, 0, 0] * 2)
    mode, value = pick((None, None), (None, 1), ("reflect", None))
    mode = mode if min(pads) >= 0 and not pads[0] else None
    x = fed(1, 2, 6, 6).then("Pad", pads=pads, mode=mode, constant_value=value)
    padding: dict[str, Any] = pick({}, {"pads": [1] * 4}, {"auto_pad": "SAME_UPPER"})
    return pick(
        x.then("Conv", weight(2, 2, 3, 3), **padding),
        x.then("MaxPool", kernel_shape=[3, 3], **padding),
        x.then("AveragePool", kernel_shape=[3, 3], **padding),
        x.then("AveragePool", kernel_shape=[3, 3], count_include_pad=1, **padding),
    )


@pattern("float32 float16")
def attention(pick: FormPicker) -> Term:
    """Scaled dot-product attention with a mask, in some forms along the wrong axes."""
    q, k, v = (fed(2, 2, 4, 4) for _ in "qkv")
    scores = q @ k.then("Transpose", perm=pick([0, 1, 3, 2], [1, 0, 3, 2])) / 2
    mask = fed(*pick((2, 1, 1, 4), (4, 4), (4, 1)))
    causal = apply("Where", np.tri(4, dtype=bool), scores, -1e4)
    return pick(scores + mask, scores, causal).then("Softmax", axis=pick(-1, -2)) @ v


def quantized(x: Term, scale: float, zero: int, dtype: str) -> Term:
    """Applies QuantizeLinear and then DequantizeLinear, which rounds to that scale."""
    arguments = np.array(scale, np.float32), np.array(zero, dtype)
    return x.then("QuantizeLinear", *arguments).then("DequantizeLinear", *arguments)


def dequantized(x: Term, scale: float, zero: int) -> Term:
    """Applies DequantizeLinear to an input or a weight of an integer type."""
    arguments = np.array(scale, np.float32), np.array(zero, x.data.dtype)
    return x.then("DequantizeLinear", *arguments)


@pattern("float32", (18, 21))
def quantized_clamp(pick: FormPicker) -> Term:
    """A clamp before a quantizer, which makes it redundant only if its own range is within."""
    x = fed(3, 8)
    x = pick(x.then("Relu"), x.then("Clip", 0, 2), x.then("Clip", -1, 100))
    return quantized(x, 1 / 16, *pick((0, "uint8"), (9, "uint8"), (-128, "int8"), (0, "int8")))


@pattern("float32", (18, 21))
def quantized_operator(pick: FormPicker) -> Term:
    """An operator between quantizers, whose scales and zero points may differ."""
    dtype = pick("uint8", "int8")
    x, y = (
        dequantized(fed(1, 2, 4, 4, constrain=lambda q: q * 13, dtype=dtype), 1 / 8, 3)
        for _ in "xy"
    )
    w = dequantized(weight(2, 2, 4, 4, dtype="int8"), 1 / 16, 0)
    result = pick(
        x.then("MaxPool", kernel_shape=[2, 2]),
        x.then("Transpose"),
        x.then("Reshape", shape=[-1]),
        x.then("Concat", y, axis=1),
        x.then("Pad", pads=[1] * 8),
        x.then("AveragePool", kernel_shape=[2, 2], pads=[1] * 4),
        x.then("LeakyRelu", alpha=0.25),
        x + y,
        x * y,
        x @ w,
        x.then("Conv", w),
    )
    return quantized(result, *pick((1 / 8, 3), (1 / 2, 3), (1 / 8, 40)), dtype)


@pattern("float32")
def requantized(pick: FormPicker) -> Term:
    """Two quantizers in a row, with the same or other settings."""
    once = quantized(fed(3, 8), 1 / 4, 100, "uint8")
    return quantized(once, *pick((1 / 4, 100), (1 / 16, 100), (1, 100), (1 / 4, 2)), "uint8") + 1


@pattern("float32 float64")
def scaled_integer_product(pick: FormPicker) -> Term:
    """MatMulInteger, then a Cast, scales and a bias, which make one kernel for some shapes."""
    a, b = fed(4, 8, dtype="uint8"), weight(8, 4, dtype=pick("int8", "uint8"))
    product = a.then("MatMulInteger", b, np.array(3, np.uint8)).then("Cast", to=CASE_TYPE)
    scales = fed(*pick((), (4, 1), (4,))) * weight(*pick((), (4,), (4, 1)))
    return product * scales + weight(*pick((4,), (4, 1)))
