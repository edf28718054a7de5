"""Operators that work element by element."""

import numpy as np

from epcheck.suites.builder.choices import NodeChoices
from epcheck.suites.builder.recipes.registry import Call, recipe
from epcheck.suites.builder.schemas import FLOATS, code_of
from epcheck.suites.builder.values import Array, RandomOperand, Shape, Within

_DOMAINS: dict[str, Within] = {
    "Log": np.abs,
    "Acosh": lambda x: np.abs(x) + 1,
    **dict.fromkeys(("Acos", "Asin", "Atanh"), lambda x: np.clip(x / 3, -1, 1)),
}


@recipe("Abs Neg Sign Relu Not BitwiseNot IsNaN IsInf", "maps")
@recipe(
    """Ceil Floor Round Sqrt Reciprocal Exp Log Erf Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh
    Acosh Atanh Sigmoid Softplus Softsign Elu Selu Celu LeakyRelu ThresholdedRelu HardSigmoid
    HardSwish Mish Gelu Swish Shrink""",
    "maps",
    FLOATS,
)
def unary(d: NodeChoices) -> Call:
    return Call(RandomOperand(d.shape(), _DOMAINS.get(d.op)))


def broadcast(d: NodeChoices, count: int) -> list[Shape]:
    """Shapes that broadcast together. Any of them may be the one that is widened."""
    full = d.shape()
    shapes = [full, *(d.narrowed(full, f"operand {at}") for at in range(1, count))]
    if count > 1 and d.pick("both ways", (False, False, True)):
        shapes[0] = d.narrowed(full, "operand 0")
    turn = d.pick("order", range(count))
    return shapes[turn:] + shapes[:turn]


@recipe(
    """Add Sub Mul And Or Xor BitwiseAnd BitwiseOr BitwiseXor Equal Less LessOrEqual Greater
    GreaterOrEqual""",
    "computes",
)
def binary(d: NodeChoices) -> Call:
    return Call(*map(RandomOperand, broadcast(d, 2)))


def _divisor(values: Array) -> Array:
    """Not 0, nor the -1 that overflows the lowest integer."""
    return np.where((values == 0) | (values.astype(float) == -1), 7, values)


@recipe("Div Mod", "computes")
def division(d: NodeChoices) -> Call:
    a, b = broadcast(d, 2)
    within = None if d.is_float and d.op == "Div" else _divisor
    fmod = 1 if d.is_float else d.pick("fmod", (0, 1, None))
    return Call(RandomOperand(a), RandomOperand(b, within), fmod=fmod)


@recipe("Pow", "computes")
def power(d: NodeChoices) -> Call:
    base, exponent = broadcast(d, 2)
    allowed = [t for t in ("int64", "float32", "int32") if t in d.signature.inputs[1].types]
    dtype = d.pick("exponent type", (d.dtype, d.dtype, *allowed)) if d.opset >= 12 else d.dtype
    if d.is_float and dtype in FLOATS and d.flip("fractional"):
        return Call(
            RandomOperand(base, np.abs),
            RandomOperand(exponent, lambda x: np.rint(2 * x) / 2, True, dtype),
        )
    lowest = -2 if d.is_float else 0
    whole = RandomOperand(exponent, lambda x: np.rint(x * 2) % 5 + lowest + (x > 0), True, dtype)
    return Call(RandomOperand(base), whole)


@recipe("BitShift", "computes")
def shift(d: NodeChoices) -> Call:
    a, b = broadcast(d, 2)
    return Call(RandomOperand(a), RandomOperand(b, lambda x: x * 7 % (8 * x.itemsize), tame=True))


@recipe("Max Min Sum Mean", "computes")
def variadic(d: NodeChoices) -> Call:
    count = d.pick("count", (2, 3, 1, 2, 9))
    return Call(*map(RandomOperand, broadcast(d, count) if d.opset >= 8 else [d.shape()] * count))


@recipe("Where", "computes", typed_by=1)
def where(d: NodeChoices) -> Call:
    return Call(*map(RandomOperand, broadcast(d, 3)))


@recipe("PRelu", "computes")
def prelu(d: NodeChoices) -> Call:
    shape = d.shape()
    return Call(RandomOperand(shape), RandomOperand(d.narrowed(shape, "slope"), tame=True))


@recipe("Clip", "computes")
def clip(d: NodeChoices) -> Call:
    bounds = [(1, 3), (0, 6), (None, 2), (1, None), (None, None), (2, 2)]
    bounds += [(-2, -1)] * (not d.dtype.startswith("u")) + [(3, 1)] * (d.opset >= 13)
    bounds += [(2**24 + 1, 2**31 - 2)] * d.dtype.endswith(("int32", "int64"))
    low, high = d.pick("bounds", bounds)
    return Call(RandomOperand(d.shape()), min=low, max=high)


@recipe("Cast CastLike", "computes")
def cast(d: NodeChoices) -> Call:
    common = ("float32", "float16", "int32", "int64", "bool", "uint8", "int8", "float64", "uint32")
    to = d.pick("to", common)
    like = [RandomOperand((1,), dtype=to)] if d.op == "CastLike" else []
    within = np.abs if d.is_float and to.startswith("u") else None
    return Call(RandomOperand(d.shape(), within), *like, to=code_of(to))


@recipe("Identity Dropout", "moves")
def identity(d: NodeChoices) -> Call:
    # Before opset 12 the spec doesn't say what the mask is in inference.
    outputs = 1 if d.opset < 12 else None
    return Call(RandomOperand(d.shape()), ratio=d.pick("ratio", (None, 0.25)), outputs=outputs)
