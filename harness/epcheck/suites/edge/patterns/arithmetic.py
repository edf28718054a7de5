"""Patterns of activations and normalizations written out, and of seemingly redundant arithmetic.

Each pattern returns a subgraph for the edge suite's `fusions` cases, and its name is in their ids.
`fed(*shape)` is an input, `weight(*shape)` an initializer, and `x.then(op)` a node. `pick` returns
one of its arguments, and so gives the pattern several forms. `patterns/__init__.py` says more.
"""

import math

import numpy as np

from epcheck.suites.builder.values import Array, positive
from epcheck.suites.edge.patterns.expression import (
    CASE_TYPE,
    FormPicker,
    Term,
    apply,
    fed,
    pattern,
    weight,
)

_WITH_INTEGERS = "float32 float16 float64 int32 int64"


def _not_zero(values: Array) -> Array:
    return np.where(values == 0, 2, values)


@pattern(opsets=(18, 13, 21))
def gelu(pick: FormPicker) -> Term:
    """GELU through Erf, perhaps after a bias, with its factors in each order."""
    x = fed(2, 3, 8)
    x = pick(x, x + weight(8), x + fed(8), x + weight(3, 1))
    gate = pick(x / math.sqrt(2), x * math.sqrt(0.5)).then("Erf") + 1
    return pick(x * gate * 0.5, x * 0.5 * gate, x * (gate * 0.5))


@pattern("float32 float16")
def tanh_gelu(pick: FormPicker) -> Term:
    """GELU's approximation through Tanh, perhaps after a bias."""
    x, root = fed(2, 3, 8), math.sqrt(2 / math.pi)
    x = pick(x, x + weight(8))
    inner = pick((x + x**3 * 0.044715) * root, (x * 0.044715 * x + 1) * (x * root))
    return x * 0.5 * (inner.then("Tanh") + 1)


@pattern()
def swish(pick: FormPicker) -> Term:
    """An input times a gate of itself: QuickGelu, SiLU, Mish and HardSwish."""
    x = fed(2, 3, 8)
    return pick(
        x * (x * 1.702).then("Sigmoid"),
        x * x.then("Sigmoid"),
        x / (x.then("Neg").then("Exp") + 1),
        x * x.then("Softplus").then("Tanh"),
        x * x.then("HardSigmoid", alpha=1 / 6),
        x * x.then("HardSigmoid"),
    )


@pattern("float32 float16")
def hard_swish(pick: FormPicker) -> Term:
    """HardSwish and HardSigmoid through Clip, or through Relu and Min."""
    x = fed(2, 3, 8)
    gate = pick((x + 3).then("Clip", 0, 6), (x + 3).then("Relu").then("Min", 6))
    return pick(x * gate / 6, x * (gate * (1 / 6)), gate / 6)


@pattern(_WITH_INTEGERS, (18, 14))
def clamps(pick: FormPicker) -> Term:
    """Two clamps in a row, whose ranges may not overlap."""
    x = fed(3, 8)
    low, high = pick((-1, 2), (1, 2), (-3, -1), (2, 1))
    return pick(
        x.then("Relu").then("Clip", low, high),
        x.then("Clip", low, high).then("Relu"),
        x.then("Max", low).then("Min", high),
        x.then("Clip", low, high).then("Clip", 0, 1),
    )


@pattern("float32 float16")
def leaky(pick: FormPicker) -> Term:
    """LeakyRelu in three spellings. The one through Max is a LeakyRelu only for slopes up to 1."""
    x, slope = fed(2, 3, 8), pick(0.25, 2.0, -0.5)
    return pick(
        x.then("Max", x * slope),
        apply("Where", x.then("Greater", 0), x, x * slope),
        x.then("Relu") - x.then("Neg").then("Relu") * slope,
    )


@pattern(opsets=(18, 13, 11))
def layer_norm(pick: FormPicker) -> Term:
    """Layer normalization. Some forms reduce or scale along other axes than a kernel does."""
    x = fed(2, 4, 4)
    axes = pick([-1], [-2, -1], [-2], [-3, -1])
    centred = x - x.then("ReduceMean", axes=axes)
    squares = pick(centred**2, centred * centred)
    variance = squares.then("ReduceMean", axes=pick(axes, [-1], [-2]))
    scale = pick((4,), (4, 4), (4, 1), ())
    return centred / (variance + 1e-3).then("Sqrt") * weight(*scale) + weight(*scale)


@pattern()
def rms_norm(pick: FormPicker) -> Term:
    """RMS normalization, with the division spelled in three ways."""
    x = fed(2, 4, 4)
    mean = (x**2).then("ReduceMean", axes=pick([-1], [-2, -1], [-2]))
    root = (mean + 1e-3).then("Sqrt")
    return pick(x / root, x * (1 / root), x * root.then("Reciprocal")) * weight(*pick((4,), (4, 1)))


@pattern("float32 float16", (18, 21))
def skip_layer_norm(pick: FormPicker) -> Term:
    """A residual sum, which may broadcast, before LayerNormalization."""
    x, skip = fed(2, 4, 4), fed(*pick((2, 4, 4), (1, 4, 4), (4, 4), (2, 1, 4)))
    total = pick(x + skip, x + weight(4) + skip)
    axis, shape = pick((-1, (4,)), (1, (4, 4)), (1, (4,)))
    bias = pick(weight(*shape), None)
    return total.then("LayerNormalization", weight(*shape), bias, axis=axis, epsilon=0.01)


@pattern("float32 float16")
def unit_length(pick: FormPicker) -> Term:
    """L2 normalization, with its epsilon as a floor or as a summand."""
    x, axes = fed(2, 4, 4), pick([-1], [-2], [-2, -1])
    total = (x**2).then("ReduceSum", axes=axes)
    return x / pick(total.then("Max", 0.25), total + 0.25).then("Sqrt")


@pattern("float32 float16")
def softmax(pick: FormPicker) -> Term:
    """Softmax written out. Some forms sum over other axes than those of the maximum."""
    x, axes = fed(2, 4, 4), pick([-1], [-2], [-2, -1])
    powers = (x - x.then("ReduceMax", axes=axes)).then("Exp")
    return powers / powers.then("ReduceSum", axes=pick(axes, [-1], [-3]))


@pattern(_WITH_INTEGERS)
def reciprocal_product(pick: FormPicker) -> Term:
    """`1 / x * y`, which looks like `y / x` but is not for integers."""
    return 1 / fed(*pick((3, 4), (4,), ()), constrain=_not_zero) * fed(*pick((3, 4), (1,)))


@pattern(_WITH_INTEGERS)
def neutral(pick: FormPicker) -> Term:
    """Arithmetic with 0 and 1, or of a tensor with itself."""
    x = fed(*pick((3, 4), ()), constrain=_not_zero).then("Neg")
    return pick(x * 1 + 0, x - 0, x / 1, 0 - x, x * 0, x - x, x / x).then("Abs") - 2


@pattern(_WITH_INTEGERS)
def constant_chain(pick: FormPicker) -> Term:
    """Constants in a row, which can be merged for floats but not always for integers."""
    x = fed(3, 4)
    return pick(x / 2 * 6, x * 3 / 2, (x + 3) * 2 + 1, x / 2 / 3, 5 - (3 - x), (x - weight(4)) * 3)


@pattern("float32")
def inverses(pick: FormPicker) -> Term:
    """Pairs of functions that cancel, or only seem to."""
    x, y = fed(3, 4), fed(3, 4, constrain=positive)
    return pick(
        (x**2).then("Sqrt"),
        (x**2) ** 0.5,
        y.then("Sqrt") ** 2,
        y.then("Log").then("Exp"),
        y**-0.5,
        x.then("Neg").then("Neg"),
        x.then("Abs").then("Neg").then("Relu") + x,
        x.then("Ceil").then("Floor"),
    )


@pattern(_WITH_INTEGERS)
def negated_condition(pick: FormPicker) -> list[Term]:
    """Where on a negated condition, which other nodes may read too."""
    x, y = fed(3, 4), fed(*pick((3, 4), (4,)))
    test = pick(fed(3, 4, dtype="bool"), x.then("Less", y), x.then("Equal", y)).then("Not")
    chosen = apply("Where", test, x, y)
    return pick([chosen], [chosen, apply("Where", test, y, 1)], [chosen, test.then("Not")])


@pattern("float32 float16 int64")
def casts(pick: FormPicker) -> Term:
    """Two Casts in a row, of which the first may lose information."""
    x = fed(3, 8)
    through = pick("int32", "bool", "float16", "int8", "float64", "int64")
    return x.then("Cast", to=through).then("Cast", to=pick(CASE_TYPE, "int32", "bool"))


@pattern("int32 int64")
def integer_casts(pick: FormPicker) -> Term:
    """Two Casts of integers, of which the first may wrap around."""
    x = fed(3, 8) * 100
    through = pick("uint8", "int8", "bool", "uint32", "float32")
    return x.then("Cast", to=through).then("Cast", to=pick(CASE_TYPE, "float32", "int64"))


@pattern("float32")
def lookalike_nodes(pick: FormPicker) -> Term:
    """Two nodes that would be common subexpressions, but for one attribute or constant."""
    x = fed(4, 4)
    one, other = pick(
        (x.then("LeakyRelu", alpha=0.25), x.then("LeakyRelu", alpha=0.5)),
        (x.then("Softmax", axis=0), x.then("Softmax")),
        (x + weight(4), x + weight(4)),
        (x.then("Clip", 1), x.then("Clip", None, 1)),
        (x.then("Trilu", upper=0), x.then("Trilu")),
        ((1 / (x.then("Abs") * 0.0)).then("Tanh"), (1 / (x.then("Abs") * -0.0)).then("Tanh")),
    )
    return one.then("Concat", other, axis=0)
