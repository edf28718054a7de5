"""How much one operator may err, in units of its type's roundoff.

Each figure is the error of a plain but honest implementation, such as a sum taken term by term or
a sigmoid by a polynomial. The tolerance is a few times what these errors do to the outputs.
"""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from epcheck.oracle.engine import exactness, rounding_classes
from epcheck.oracle.engine.evaluators import Evaluate
from epcheck.oracle.engine.operator import Operator
from epcheck.oracle.float_types import (
    BFLOAT16,
    FLOAT32,
    Array,
    DType,
    is_wide,
    magnitude,
    roundoff,
    typical,
)

# By the sizes of the first input and of the output. A constant term is an absolute error, which
# functions built from exp or log, or fitted on an interval, have near their zeros.
_ELEMENTWISE: dict[str, Callable[[Array, Array], Any]] = {
    name: formula
    for names, formula in {
        "Mul LeakyRelu PRelu": lambda x, y: y,
        "Div Sqrt Reciprocal Softsign": lambda x, y: 2 * y,
        "Exp Cosh": lambda x, y: (4 + x) * y,
        "Sinh Expm1": lambda x, y: (4 + x) * y + 2,
        "Pow": lambda x, y: (4 + 2 * magnitude(np.log(y))) * y,
        "Sigmoid Softplus Log Log1p Asinh Acosh Atanh": lambda x, y: 2 + 4 * y,
        "Tanh Erf Elu Selu Celu Asin Acos Atan": lambda x, y: 4 + 4 * y,
        "Sin Cos": lambda x, y: 4 + x,
        "Tan": lambda x, y: (4 + x) * (1 + y * y),
        "Gelu Mish Swish HardSwish com.microsoft.Gelu": lambda x, y: 4 * x + 4 * y,
        "HardSigmoid": lambda x, y: 2 * ((y > 0) & (y < 1)),
        "Shrink": lambda x, y: x * (y > 0),
    }.items()
    for name in names.split()
}
_LIBRARY_CALLS = rounding_classes.names(
    "Exp Expm1 Log Log1p Sqrt Sin Cos Tan Asin Acos Atan Sinh Cosh Asinh Acosh Atanh Erf"
)
"""Nothing evaluates these in bfloat16 arithmetic: kernels call the float32 function, and round."""
FITTED = {"Asin": 4e-5, "Acos": 4e-5, "Atan": 4e-6}
"""Absolute errors of the short polynomials that shader compilers use, and WGSL allows."""
_PRODUCT_SUMS = frozenset({"MatMul", "Gemm", "Conv", "ConvTranspose", "Einsum"})
_SUMS = _PRODUCT_SUMS | {
    *("ReduceSum", "ReduceMean", "ReduceL1", "ReduceL2", "ReduceSumSquare", "CumSum", "Col2Im"),
    *("AveragePool", "GlobalAveragePool", "LpPool", "GlobalLpPool", "Add", "Sub", "Sum", "Mean"),
}
_SOFTMAXES = frozenset({"Softmax", "LogSoftmax", "ReduceLogSumExp"})
_NORMS = frozenset({"LayerNormalization", "InstanceNormalization", "GroupNormalization"})
_INTERPOLATES = frozenset({"Resize", "Upsample", "RoiAlign", "DFT", "STFT", "Range"})
_WITH_AN_ABSOLUTE_ERROR = re.compile("LSTM|GRU|RNN|Loss$|LogSum$|LogCum|Gelu|GLU|Sigmoid|Window")
_ONLY_FIRST_IS_DATA = frozenset({"Resize", "Upsample", "RoiAlign", "GridSample", "Dropout"})
_MEAN_OVER_SPREAD = 32
_PEAKEDNESS_OF_NORMAL_DRAWS = 1.25
_TF32 = 2.0**-11 / roundoff(FLOAT32)
_WITHOUT_MATRIX_UNITS = _NORMS | _INTERPOLATES | {"BatchNormalization", "RMSNormalization", "LRN"}


def error_scale(
    op: Operator,
    values: Sequence[Any],
    output: Array,
    evaluate: Evaluate,
    tf32: bool = False,
    working: DType = FLOAT32,
) -> Array | None:
    """None for an operator that doesn't round."""
    if not rounds(op):
        return None
    y = magnitude(output)
    if op.name in _ELEMENTWISE:
        x = magnitude(values[0]) if is_wide(values[0]) else y
        steepness = max(1, abs(op.attributes.get("alpha", 1))) if op.name.endswith("elu") else 1
        scale = steepness * _ELEMENTWISE[op.name](x, y)
        if working == BFLOAT16 and op.name in _LIBRARY_CALLS:
            scale = y + scale * roundoff(FLOAT32) / roundoff(working)
        return np.asarray(scale)
    if op.name == "DequantizeLinear":  # it may be computed as x * scale - zero * scale
        zero = (
            0
            if len(values) < 3 or values[2] is None
            else np.abs(values[2].astype(float)).max(initial=0)
        )
        return np.asarray(y + zero * np.abs(values[1].astype(float)).max(initial=0))
    if op.name in _SUMS or _scatters_with_arithmetic(op):
        return _of_sum(op, values, y, evaluate, tf32)
    if op.name in _SOFTMAXES:
        return _of_softmax(op, values[0], y)
    if op.name in ("ReduceProd", "CumProd"):
        return np.asarray(2 * math.sqrt(_terms(op, values, y)) * y)
    units = 8 + (_TF32 if tf32 and op.name not in _WITHOUT_MATRIX_UNITS else 0)
    if op.name in _INTERPOLATES:  # a coordinate or an angle is rounded too, and grows with the size
        in_float32 = min(1, roundoff(FLOAT32) / roundoff(working))
        size = y.max(initial=0) if op.name in ("DFT", "STFT") else y + typical(y)
        return np.asarray(
            (units + max(*np.shape(values[0]), *y.shape, 1) * in_float32) * size + 0 * y
        )
    scale = units * (y + typical(y) + bool(_WITH_AN_ABSOLUTE_ERROR.search(op.name)))
    if op.name in _NORMS and y.size and y.shape == values[0].shape:
        # 16-bit norms take their statistics in float32.
        scale = scale + _of_the_mean(op, values) * min(1, roundoff(FLOAT32) / roundoff(working))
    return np.asarray(scale)


def _of_the_mean(op: Operator, values: Sequence[Any]) -> Array:
    """The mean is rounded, and then magnified. In a constant row only epsilon limits that."""
    x = values[0]
    if op.name == "LayerNormalization":
        rows = x.reshape(math.prod(x.shape[: op.attributes.get("axis", -1)]), -1)
    else:
        rows = x.reshape(len(x) * op.attributes.get("num_groups", x.shape[1]), -1)
    spread = np.sqrt(rows.var(1, keepdims=True) + op.attributes.get("epsilon", 1e-5))
    mean = rows.mean(1, keepdims=True)
    offsets, standardized = magnitude(mean / spread), magnitude((rows - mean) / spread)
    # The error of E[x²] - E[x]², which nudging the inputs misses in a row of two or three.
    units = 2 * offsets + np.minimum(offsets, _MEAN_OVER_SPREAD) ** 2 * standardized / 2
    return np.asarray(units.reshape(x.shape) * magnitude(values[1]).max())


def rounds(op: Operator) -> bool:
    exact = (
        _only_picks(op) and op.name not in _ELEMENTWISE and op.name not in rounding_classes.TREES
    )
    return not exact or _scatters_with_arithmetic(op)


def _only_picks(op: Operator) -> bool:
    if op.name in ("Resize", "Upsample"):
        return bool(op.attributes.get("mode", "nearest") == "nearest")
    return op.name in rounding_classes.MOVES or op.name in rounding_classes.JUMPS


def input_errors(op: Operator, values: Sequence[Any], half: bool) -> Mapping[int, float | Array]:
    """The inputs that are nudged before a composite operator, and by how many units.

    Its inner steps are out of sight, and this finds where they are ill-conditioned.
    """
    if op.name == "Mod" and is_wide(values[0]) and not exactness.is_plain_remainder(values):
        return {0: 2.0}  # it is often computed as x - trunc(x / y) * y
    modelled = op.name in _ELEMENTWISE or op.name in _SUMS | _SOFTMAXES | {"ReduceProd", "CumProd"}
    if modelled or _only_picks(op) or op.name in ("Range", "DequantizeLinear"):
        return {}
    if op.name == "QuantizeLinear":
        # Dividing by a power of two is exact, so the spec's rule for ties binds.
        inexact = np.frexp(np.abs(values[1].astype(float)))[0] != 0.5
        if not inexact.any():
            return {}
        if inexact.ndim == 1 and inexact.size > 1 and not op.attributes.get("block_size"):
            after = values[0].ndim - 1 - op.attributes.get("axis", 1) % values[0].ndim
            return {0: 2.0 * inexact.reshape(-1, *[1] * after), 1: 2.0 * inexact}
    count = 1 if op.name in _ONLY_FIRST_IS_DATA else len(values)
    # A fused quantizer adds its zero point in float, which rounds at that size.
    each = 32.0 if op.name in rounding_classes.QUANTIZERS and op.domain else 2.0
    units = {index: each for index in range(count) if is_wide(values[index])}
    if op.name == "GridSample" and op.attributes.get("mode") != "nearest":
        units[1] = 2.0
    if op.name in _NORMS and not half:  # 16-bit norms take their statistics in float32
        x = values[0]
        axis = op.attributes.get("axis", -1) if op.name == "LayerNormalization" else 1
        units[0] += math.sqrt(math.prod(x.shape[axis:])) / 4
        # A variance by E[x²] - E[x]² is honest until the mean dwarfs the spread.
        axes = tuple(range(2 if op.name == "InstanceNormalization" else axis % x.ndim, x.ndim))
        offsets = magnitude(x.mean(axes) / x.std(axes))
        units[0] += min(float(offsets.max(initial=0)), _MEAN_OVER_SPREAD)
    return units


def _scatters_with_arithmetic(op: Operator) -> bool:
    return op.attributes.get("reduction") in ("add", "mul", "mean") and op.name.startswith(
        "Scatter"
    )


def _of_sum(op: Operator, values: Sequence[Any], y: Array, evaluate: Evaluate, tf32: bool) -> Array:
    """Cancellation leaves the error of the terms, however small the result."""
    if op.name in ("Add", "Sub"):
        # By the operands, as an optimizer may distribute a later factor over them.
        return np.asarray(sum(map(magnitude, values)) if op.version > 6 else 2 * (y + typical(y)))
    sizes = [magnitude(value) if is_wide(value) else value for value in values]
    if op.name == "Gemm" and op.attributes.get("alpha", 1) * op.attributes.get("beta", 1) < 0:
        sizes[0] = -sizes[0]
    total = np.maximum(y, magnitude(evaluate(sizes)[0]))
    counted = op.name == "CumSum"
    root = np.sqrt(
        evaluate([np.ones(y.shape), *values[1:]])[0] if counted else _terms(op, values, y)
    )
    if op.name == "MatMul" and min(values[0].ndim, values[1].ndim) > 1:
        total = total * _peakedness(sizes[0])
    scale = (total + root * np.maximum(y, _partial_sums(op, values, evaluate))) / 2 + y
    if op.name == "Conv":  # Winograd's and FFT algorithms spread errors over neighbours
        scale = scale + typical(total) / 2
    if op.name.endswith("LpPool") and op.attributes.get("p", 2) > 2:  # 1 / p is itself rounded
        scale = scale + _ELEMENTWISE["Pow"](y, y)
    if tf32 and op.name in _PRODUCT_SUMS:
        squares = [value * value if is_wide(value) else value for value in values]
        scale = scale + _TF32 * (np.sqrt(magnitude(evaluate(squares)[0])) + y / 2)
    return np.asarray(scale)


def _peakedness(sizes: Array) -> Array:
    """1 for even rows. After one large term, as in attention, every addition rounds at its size."""
    spread = np.sqrt(np.mean(sizes * sizes, -1, keepdims=True)) / np.mean(sizes, -1, keepdims=True)
    return np.asarray(np.maximum(1, magnitude(spread) / _PEAKEDNESS_OF_NORMAL_DRAWS))


def _partial_sums(op: Operator, values: Sequence[Any], evaluate: Evaluate) -> Array | float:
    """How large the running sum gets. In sorted data it may dwarf the result."""
    x = values[0]
    if op.name == "CumSum":
        axis, sums = int(values[1].item()), magnitude(evaluate(values)[0])
        along = (lambda a: np.flip(a, axis)) if op.attributes.get("reverse") else np.asarray
        return np.asarray(along(np.maximum.accumulate(along(sums), axis)))
    if op.name in ("MatMul", "Gemm"):
        axes = [x.ndim - (2 if op.attributes.get("transA") else 1)]
    else:
        linear = op.name in ("ReduceSum", "ReduceMean", "GlobalAveragePool", "Einsum")
        axes = list(range(x.ndim)) if linear and is_wide(x) else []
    largest: Array | float = 0.0
    for axis in (axis for axis in axes if x.shape[axis] >= 4):
        position = np.arange(x.shape[axis]).reshape(-1, *[1] * (x.ndim - axis - 1))
        for share in 0.25, 0.5, 0.75:
            head = np.where(position < share * x.shape[axis], x, 0)
            largest = np.maximum(largest, magnitude(evaluate([head, *values[1:]])[0]))
    return largest


def drift(op: Operator, values: Sequence[Any], output: Array) -> Array | float:
    """Further units for a long sum of repeated terms, whose roundings all go one way."""
    if (
        op.name not in _SUMS
        or not is_wide(values[0])
        or op.name in ("Add", "Sub")
        or not output.size
    ):
        return 0.0
    floats = [value for value in values[:2] if is_wide(value)]
    samples = [value.ravel()[:: 1 + value.size // 1021] for value in floats]
    whole = all((sample == np.rint(sample)).all() for sample in samples)
    if not all(map(_mostly_one_value, samples)) or (whole and magnitude(output).max() < 2**24):
        return 0.0
    return _terms(op, values, output) / 8 * magnitude(output)


def _mostly_one_value(sample: Array) -> bool:
    counts = np.unique(sample[sample != 0], return_counts=True)[1]
    return bool(counts.max(initial=0) * 4 > sample.size)


def _terms(op: Operator, values: Sequence[Any], y: Array) -> float:
    x = values[0]
    if op.name in ("MatMul", "Gemm"):
        count = x.shape[-2 if op.attributes.get("transA") else -1]
    elif op.name in ("Conv", "ConvTranspose"):
        count = math.prod(values[1].shape[1:])
    elif op.name in ("CumSum", "CumProd", "Einsum"):
        count = max([x.size / max(y.size, 1), *(size for v in values for size in np.shape(v))])
    else:
        count = math.prod(op.attributes.get("kernel_shape", ())) * x.size / max(y.size, 1)
    return float(max(count, 1))


def _of_softmax(op: Operator, x: Array, y: Array) -> Array:
    if op.name == "ReduceLogSumExp":
        return np.asarray(4 + math.sqrt(x.size / max(y.size, 1)) + 4 * y)
    axis = op.attributes.get("axis", -1 if op.version >= 13 else 1)
    length = x.shape[axis] if op.version >= 13 else math.prod(x.shape[axis:])
    units = 6 + math.sqrt(length) / 2
    if op.name == "LogSoftmax":
        return np.asarray(units + 4 * y + magnitude(x))
    return np.asarray((units + 2 * magnitude(np.log(y))) * y)
