"""Recipes for the operators that work element by element, for the edge suite.

Each recipe returns the arguments of one valid node as a `Call`, and draws its named, seeded choices
from `d`. `recipes/__init__.py` explains the notation.
"""

import numpy as np

from epcheck.suites.builder.choices import NodeChoices
from epcheck.suites.builder.recipes.registry import Call, recipe
from epcheck.suites.builder.schemas import FLOATS, onnx_type
from epcheck.suites.builder.values import Array, Constraint, RandomOperand, Shape

_DOMAINS: dict[str, Constraint] = {
    "Log": np.abs,
    "Acosh": lambda x: np.abs(x) + 1,
    **dict.fromkeys(("Acos", "Asin", "Atanh"), lambda x: np.clip(x / 3, -1, 1)),
}


@recipe("Abs Neg Sign Relu Not BitwiseNot IsNaN IsInf", "unary")
@recipe(
    """Ceil Floor Round Sqrt Reciprocal Exp Log Erf Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh
    Acosh Atanh Sigmoid Softplus Softsign Elu Selu Celu LeakyRelu ThresholdedRelu HardSigmoid
    HardSwish Mish Gelu Swish Shrink""",
    "unary",
    FLOATS,
)
def unary(d: NodeChoices) -> Call:
    """One operand of any shape, kept within the function's domain."""
    return Call(RandomOperand(d.shape(), _DOMAINS.get(d.op)))


def _broadcast_shapes(d: NodeChoices, count: int) -> list[Shape]:
    """Chooses `count` shapes that broadcast together. Any of them may be the largest."""
    full = d.shape()
    shapes = [full, *(d.broadcastable(full, f"operand {index}") for index in range(1, count))]
    if count > 1 and d.pick("both ways", (False, False, True)):
        shapes[0] = d.broadcastable(full, "operand 0")
    rotation = d.pick("order", range(count))
    return shapes[rotation:] + shapes[:rotation]


@recipe(
    """Add Sub Mul And Or Xor BitwiseAnd BitwiseOr BitwiseXor Equal Less LessOrEqual Greater
    GreaterOrEqual""",
    "general",
)
def binary(d: NodeChoices) -> Call:
    """Two operands that broadcast together."""
    return Call(*map(RandomOperand, _broadcast_shapes(d, 2)))


def _divisor(values: Array) -> Array:
    """Replaces 0, and the -1 that overflows the lowest integer, with a valid divisor."""
    return np.where((values == 0) | (values.astype(float) == -1), 7, values)


@recipe("Div Mod", "general")
def division(d: NodeChoices) -> Call:
    """A dividend and a divisor. Only a float Div may divide by 0. A float Mod needs `fmod`."""
    a, b = _broadcast_shapes(d, 2)
    constrain = None if d.is_float and d.op == "Div" else _divisor
    fmod = 1 if d.is_float else d.pick("fmod", (0, 1, None))
    return Call(RandomOperand(a), RandomOperand(b, constrain), fmod=fmod)


@recipe("Pow", "general")
def power(d: NodeChoices) -> Call:
    """A non-negative base with an exponent in halves, or any base with a small whole exponent."""
    base, exponent = _broadcast_shapes(d, 2)
    allowed = [t for t in ("int64", "float32", "int32") if t in d.schema.inputs[1].types]
    dtype = d.pick("exponent type", (d.dtype, d.dtype, *allowed)) if d.opset >= 12 else d.dtype
    if d.is_float and dtype in FLOATS and d.flip("fractional"):
        return Call(
            RandomOperand(base, np.abs),
            RandomOperand(exponent, lambda x: np.rint(2 * x) / 2, ordinary=True, dtype=dtype),
        )
    lowest = -2 if d.is_float else 0
    whole_exponent = RandomOperand(
        exponent, lambda x: np.rint(x * 2) % 5 + lowest + (x > 0), ordinary=True, dtype=dtype
    )
    return Call(RandomOperand(base), whole_exponent)


@recipe("BitShift", "general")
def bit_shift(d: NodeChoices) -> Call:
    """Values, and shifts that stay below the type's width."""
    a, b = _broadcast_shapes(d, 2)
    if "short shifts" in d.overrides:  # a shift that loses high bits has no right answer
        return Call(RandomOperand(a), RandomOperand(b, lambda x: x % 3, ordinary=True))
    return Call(
        RandomOperand(a), RandomOperand(b, lambda x: x * 7 % (8 * x.itemsize), ordinary=True)
    )


@recipe("Max Min Sum Mean", "general")
def variadic(d: NodeChoices) -> Call:
    """One to nine operands, which broadcast since opset 8."""
    count = d.pick("count", (2, 3, 1, 2, 9))
    shapes = _broadcast_shapes(d, count) if d.opset >= 8 else [d.shape()] * count
    return Call(*map(RandomOperand, shapes))


@recipe("Where", "general", main_input=1)
def where(d: NodeChoices) -> Call:
    """A condition and two operands, which all broadcast together."""
    return Call(*map(RandomOperand, _broadcast_shapes(d, 3)))


@recipe("PRelu", "general")
def prelu(d: NodeChoices) -> Call:
    """An operand, and a slope that broadcasts to it."""
    shape = d.shape()
    return Call(RandomOperand(shape), RandomOperand(d.broadcastable(shape, "slope"), ordinary=True))


@recipe("Clip", "general")
def clip(d: NodeChoices) -> Call:
    """An operand with both bounds, one or none."""
    bounds = [(1, 3), (0, 6), (None, 2), (1, None), (None, None), (2, 2)]
    if not d.dtype.startswith("u"):
        bounds.append((-2, -1))
    if d.opset >= 13:  # earlier versions don't define a minimum above the maximum
        bounds.append((3, 1))
    if d.dtype.endswith(("int32", "int64")):  # bounds that float32 can't hold
        bounds.append((2**24 + 1, 2**31 - 2))
    low, high = d.pick("bounds", bounds)
    return Call(RandomOperand(d.shape()), min=low, max=high)


@recipe("Cast CastLike", "general")
def cast(d: NodeChoices) -> Call:
    """A cast to a common type. A negative float is never cast to an unsigned type."""
    common = ("float32", "float16", "int32", "int64", "bool", "uint8", "int8", "float64", "uint32")
    to = d.pick("to", common)
    like = [RandomOperand((1,), dtype=to)] if d.op == "CastLike" else []
    constrain = np.abs if d.is_float and to.startswith("u") else None
    return Call(RandomOperand(d.shape(), constrain), *like, to=onnx_type(to))


@recipe("Identity Dropout", "movement")
def identity(d: NodeChoices) -> Call:
    """An operand that passes through unchanged, as Dropout's does in inference."""
    # Before opset 12 the spec doesn't say what the mask is in inference.
    outputs = 1 if d.opset < 12 else None
    return Call(RandomOperand(d.shape()), ratio=d.pick("ratio", (None, 0.25)), outputs=outputs)
