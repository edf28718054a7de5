"""The operands of the operators on bytes: codes, scales and zero points."""

import math

import numpy as np

from epcheck.suites.builder.choices import NodeChoices
from epcheck.suites.builder.recipes.contrib.operands import weight, weight_codes, weight_scales
from epcheck.suites.builder.values import RandomOperand, Shape

INPUT_SCALE = 2.0**-5
"""With about this scale, bytes stand for values from -4 to 4."""
WEIGHT_SCALE = 2.0**-6


def codes(shape: Shape, dtype: str) -> RandomOperand:
    """Data from the whole range of an integer type."""
    return RandomOperand(shape, dtype=dtype, usual_kind="full")


def scale(d: NodeChoices, size: float, shape: Shape = ()) -> RandomOperand:
    """Scales of about that size. Half of the nodes get powers of two, which give exact ties."""
    dtype = d.pick("scale type", ("float32",))
    if d.flip("ties"):
        return weight(shape, lambda x: 2.0 ** np.rint(math.log2(size) + x / 3), dtype)
    return weight_scales(shape, size, dtype)


def zero_point(dtype: str, shape: Shape = (), spread: int = 128) -> RandomOperand:
    """Zero points among the `spread` values in the middle of a byte's range."""
    lowest = (128 if dtype == "uint8" else 0) - spread // 2
    return weight_codes(shape, dtype, lambda x: lowest + x.astype(int) % spread)


def quantized(d: NodeChoices, shape: Shape) -> tuple[RandomOperand, RandomOperand, RandomOperand]:
    """Data of the case's type, its scale and its zero point."""
    return codes(shape, d.dtype), scale(d, INPUT_SCALE), zero_point(d.dtype)


def quantized_weights(
    d: NodeChoices, shape: Shape, channels: Shape
) -> tuple[RandomOperand, RandomOperand, RandomOperand]:
    """Weights, with scales and zero points that may have the shape `channels`.

    Signed weights keep to seven bits. On x86 without VNNI, the CPU provider's sums saturate with
    more, and that would hide every other defect.
    """
    dtype = d.pick("weight type", ("int8",) if d.dtype == "int8" else ("int8", "uint8"))
    divisor = d.pick("weight divisor", (2,)) if dtype == "int8" else 1
    layout = channels if d.flip("per channel") else ()
    return (
        weight_codes(shape, dtype, lambda x: x // divisor),
        scale(d, WEIGHT_SCALE, layout),
        zero_point(dtype, layout, spread=8),
    )


def product_scale(d: NodeChoices, terms: int) -> RandomOperand:
    """The scale of a sum of products, with which a few of the results saturate at either end."""
    return scale(d, INPUT_SCALE * WEIGHT_SCALE * 64 * math.sqrt(max(terms, 1)))
