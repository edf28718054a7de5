"""Operators between quantizers, which runtimes replace with integer kernels or move about."""

from collections.abc import Callable
from typing import Any

import numpy as np

from epcheck.suites.edge.patterns.expression import Choices, Term, assortment, fed, weight
from epcheck.suites.edge.patterns.layers import dequantized, quantized

_STEP = 1 / 8
_SCALES = np.array([1 / 16, 1 / 4, 1 / 8, 1 / 2], np.float32)


def _bytes(*shape: int) -> Term:
    return dequantized(fed(*shape, within=lambda q: q * 5, dtype="uint8"), _STEP, 20)


def _by_axis(axis: int, *shape: int) -> Term:
    zeros = np.zeros(4, np.int8)
    return weight(*shape, dtype="int8").then("DequantizeLinear", _SCALES, zeros, axis=axis)


@assortment(opset=21)
def quantized_layer(pick: Choices) -> Term:
    """An integer kernel needs a bias at the product's scale, and scales along its columns."""
    x, image = _bytes(4, 4), _bytes(1, 4, 2, 2)
    w, kernel = (dequantized(weight(*s, dtype="int8"), _STEP, 0) for s in ((4, 4), (4, 4, 1, 1)))
    whole = weight(4, within=lambda q: q * 30, dtype="int32")
    bias, coarse = (dequantized(whole, scale, 0) for scale in (_STEP**2, _STEP / 2))
    result = pick(
        x.then("Gemm", w, bias, alpha=2.0),
        x.then("Gemm", w, coarse, transB=1),
        x.then("Gemm", _by_axis(0, 4, 4)),
        x @ _by_axis(0, 4, 4),
        image.then("Conv", kernel, coarse),
        image.then("Conv", _by_axis(1, 4, 4, 1, 1)),
        image.then("Conv", weight(4, 4, 1, 1, within=lambda w: w**5), weight(4)),
    )
    return quantized(result, _STEP * 2, 128, "uint8")


@assortment(opset=21)
def quantized_weights(pick: Choices) -> Term:
    blocks = weight(2, 4, within=lambda s: 2.0 ** np.rint(s))
    w = weight(32, 4, dtype="int8").then("DequantizeLinear", blocks, axis=0, block_size=16)
    return fed(3, 32) @ pick(w, _by_axis(1, 32, 4))


@assortment(opset=19)
def quantized_settings(pick: Choices) -> Term:
    """With what the integer kernel lacks, or where dropping the quantizers changes the result."""
    x, doubled = _bytes(1, 2, 4, 4), np.array([1, 1, 2, 2], np.float32)
    result = pick(
        x.then("AveragePool", kernel_shape=[2, 2], dilations=[2, 2]),
        x.then("Resize", None, doubled, mode="cubic"),
        x.then("Softmax", axis=1),
        x.then("Sigmoid"),
        x.then("ReduceMin", axes=[-1]),
        x * x,
    )
    return quantized(result, _STEP, 20, "uint8")


@assortment()
def falling_scale(pick: Choices) -> Term:
    """A negative scale reverses the order of the quantized values."""
    x = dequantized(fed(1, 1, 4, 4, dtype="uint8"), -_STEP, 0)
    result = pick(fed(3, 8).then("Relu"), x.then("MaxPool", kernel_shape=[2, 2]))
    return quantized(result, -_STEP, 0, "uint8")


@assortment(opset=21)
def moved_quantizer(pick: Choices) -> list[Term]:
    """Quantizers are copied across a move, or the move across them."""

    def rounded(shape: tuple[int, ...], dtype: str, **named: Any) -> Callable[[Term], Term]:
        settings = np.resize(_SCALES, shape), np.full(shape, 3, dtype)
        return lambda x: x.then("QuantizeLinear", *settings, **named).then(
            "DequantizeLinear", *settings, **named
        )

    through, tapped = pick(
        (rounded((), "uint8"), False),
        (rounded((), "uint8"), True),
        (rounded((), "int8"), False),
        (rounded((4,), "int8", axis=-1), False),
        (rounded((2, 4, 4), "int8", axis=0, block_size=2), False),
    )
    source = fed(4, 4, 4).then("Neg")
    moved = through(source.then("Transpose", perm=[2, 0, 1]))
    back = moved.then("Transpose", perm=[1, 2, 0]).then("Slice", starts=[1], ends=[3])
    return [moved, source] if tapped else [back.then("Abs")]


@assortment(opset=19)
def quantized_by_axis(pick: Choices) -> Term:
    """Activations with a scale for each place along an axis, as is usual only for weights."""
    settings = _SCALES, np.full(4, 128, np.uint8)
    x = fed(4, 4, 4).then("QuantizeLinear", *settings, axis=-1)
    x = x.then("DequantizeLinear", *settings, axis=-1)
    return pick(
        quantized(x.then("Sigmoid"), 1 / 64, 0, "uint8"),
        x @ dequantized(weight(4, 4, dtype="int8"), _STEP, 0),
        quantized(x.then("Concat", _bytes(4, 4, 4), axis=0), _STEP, 20, "uint8"),
    )


@assortment()
def dynamic_product(pick: Choices) -> Term:
    x, scale, zero = fed(4, 8).then("DynamicQuantizeLinear").parts(3)
    product = x.then("MatMulInteger", weight(8, 4, dtype="int8"), zero).then("Cast", to="own")
    scales, bias = pick(((4,), (4,)), ((4, 1), (4,)), ((), (1, 1, 4)))
    return product * (scale * weight(*scales)) + weight(*bias)
