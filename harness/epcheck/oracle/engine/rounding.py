"""Estimates how much one operator may err, as a multiple of its type's roundoff.

Each figure is the error of a plain but correct implementation, such as a sum taken term by term or
a sigmoid by a polynomial. The tolerance is a few times what these errors do to a graph's outputs.
Throughout, `inputs` are the node's input values, and `y` holds the sizes of an output's elements.
"""

import itertools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from epcheck.oracle import float_types
from epcheck.oracle.engine import exactness, long_sums, op_groups
from epcheck.oracle.engine.evaluators import Evaluate
from epcheck.oracle.engine.op_groups import names
from epcheck.oracle.engine.operator import Operator
from epcheck.oracle.float_types import Array, DType, is_float64, magnitude, roundoff, typical_size
from epcheck.oracle.kernels import KERNELS
from epcheck.oracle.kernels.fused.activations import error_from_tanh
from epcheck.oracle.kernels.kernel import Roundoffs

# The formulas take the sizes of the first input and of the output. A constant term is an absolute
# error, which functions built from exp or log, or fitted on an interval, have near their zeros.
_FORMULAS: dict[str, Callable[[Array, Array], Any]] = {
    "Mul LeakyRelu PRelu": lambda x, y: y,
    "Div Sqrt Reciprocal Softsign": lambda x, y: 2 * y,
    "Exp Cosh": lambda x, y: (4 + x) * y,
    "Sinh Expm1": lambda x, y: (4 + x) * y + 2,
    "Pow": lambda x, y: (4 + 2 * magnitude(np.log(y))) * y,
    "Sigmoid Softplus Log Log1p Asinh Acosh Atanh": lambda x, y: 2 + 4 * y,
    "Tanh Erf Elu Selu Celu Asin Acos Atan": lambda x, y: 4 + 4 * y,
    "Sin Cos": lambda x, y: 4 + x,
    "Tan": lambda x, y: (4 + x) * (1 + y * y),
    "Gelu Mish Swish HardSwish": lambda x, y: 4 * x + 4 * y,
    "HardSigmoid": lambda x, y: 2 * ((y > 0) & (y < 1)),
    "Shrink": lambda x, y: x * (y > 0),
}
_ELEMENTWISE = {name: formula for ops, formula in _FORMULAS.items() for name in ops.split()}
_LIBRARY_CALLS = names(
    "Exp Expm1 Log Log1p Sqrt Sin Cos Tan Asin Acos Atan Sinh Cosh Asinh Acosh Atanh Erf"
)
"""Nothing evaluates these in bfloat16 arithmetic: kernels call the float32 function, and round."""
POLYNOMIAL_ERRORS = {"Asin": 4e-5, "Acos": 4e-5, "Atan": 4e-6}
"""Absolute errors of the short polynomials that shader compilers use, and WGSL allows."""
_WITH_A_MATRIX_PRODUCT = re.compile("MatMul|Gemm|Conv|Einsum|Attention")
_PRODUCT_SUMS = names("MatMul Gemm Conv ConvTranspose Einsum")
_SUMS = _PRODUCT_SUMS | names(
    """ReduceSum ReduceMean ReduceL1 ReduceL2 ReduceSumSquare CumSum Col2Im AveragePool
    GlobalAveragePool LpPool GlobalLpPool Add Sub Sum Mean"""
)
_SOFTMAXES = names("Softmax LogSoftmax ReduceLogSumExp")
_PRODUCTS = names("ReduceProd CumProd")
DEQUANTIZERS = names("DequantizeLinear com.microsoft.DequantizeLinear")
_FULLY_MODELLED = {*_ELEMENTWISE, *_SUMS, *_SOFTMAXES, *_PRODUCTS, *DEQUANTIZERS, "Range"}
"""`error_scale` covers all of their error, so their inputs aren't perturbed."""
_NORMS = names("LayerNormalization InstanceNormalization GroupNormalization")
_RECURRENT = names("RNN GRU LSTM")
_WITH_COORDINATES = names("Resize Upsample RoiAlign DFT STFT Range")
_WITHOUT_TF32 = _NORMS | _WITH_COORDINATES | names("BatchNormalization RMSNormalization LRN")
_WITH_AN_ABSOLUTE_ERROR = re.compile("LSTM|GRU|RNN|Loss$|LogSum$|LogCum|Gelu|GLU|Sigmoid|Window")
_ONLY_FIRST_INPUT_IS_DATA = names("Resize Upsample RoiAlign GridSample Dropout")
_LARGEST_MEAN_OVER_SPREAD = 32
"""A variance by E[x²] - E[x]² is excused until the mean dwarfs the spread by this factor."""
_PEAKEDNESS_OF_NORMAL_DRAWS = 1.25
_PARTIAL_SUMS = 0.25, 0.5, 0.75
"""The shares of a sum's terms after which its running sum is measured."""
_FLOAT32_ROUNDOFF = roundoff(float_types.FLOAT32)
_IN_FLOAT32 = Roundoffs(_FLOAT32_ROUNDOFF, _FLOAT32_ROUNDOFF, _FLOAT32_ROUNDOFF)
_TF32_UNITS = 2.0**-11 / _FLOAT32_ROUNDOFF


def rounds(op: Operator) -> bool:
    """False for an operator whose outputs are exact, given its inputs."""
    if op.name in _ELEMENTWISE or _scatters_with_arithmetic(op):
        return True
    return has_own_errors(op) or not _only_selects(op)


def has_own_errors(op: Operator) -> bool:
    """True if the operator's kernel has a rounding model that covers this node."""
    return op.decided_by_kernel and KERNELS[op.name].errors is not None


def error_scale(
    op: Operator,
    inputs: Sequence[Any],
    output: Array,
    evaluate: Evaluate,
    roundoffs: Roundoffs = _IN_FLOAT32,
    working: DType = float_types.FLOAT32,
) -> Array:
    """Each element's absolute error, in roundoffs of `working`. The operator must round."""
    y, tf32 = magnitude(output), roundoffs.factors > roundoffs.values
    if op.name in _ELEMENTWISE:
        x = magnitude(inputs[0]) if is_float64(inputs[0]) else y
        steepness = max(1, abs(op.attributes.get("alpha", 1))) if op.name.endswith("elu") else 1
        scale = steepness * _ELEMENTWISE[op.name](x, y)
        if working == float_types.BFLOAT16 and op.name in _LIBRARY_CALLS:
            scale = y + scale * _FLOAT32_ROUNDOFF / roundoff(working)
        return np.asarray(scale)
    if op.name in DEQUANTIZERS:  # it may be computed as x * scale - zero * scale
        zero = _largest(inputs[2]) if len(inputs) > 2 and inputs[2] is not None else 0
        return np.asarray(y + zero * _largest(inputs[1]))
    if op.name in _SUMS or _scatters_with_arithmetic(op):
        if op.name in _PRODUCT_SUMS and roundoffs.sums < roundoffs.values:
            # Only the result is rounded, and operands that an optimizer has rescaled.
            return np.asarray(y + _norm_of_terms(inputs, evaluate))
        return _sum_error(op, inputs, y, evaluate, tf32)
    if op.name in _SOFTMAXES:
        return _softmax_error(op, inputs[0], y)
    if op.name in _PRODUCTS:
        return np.asarray(2 * math.sqrt(_term_count(op, inputs, y)) * y)
    return _composite_error(op, inputs, y, tf32, working)


def input_errors(op: Operator, inputs: Sequence[Any], half: bool) -> Mapping[int, float | Array]:
    """The inputs to perturb before a composite operator, by index, and by how many roundoffs.

    Such an operator's inner steps can't be seen, so this finds where they are ill-conditioned.
    `half` says that the operator computes in 16 bits.
    """
    if op.name == "Mod" and is_float64(inputs[0]) and not exactness.is_exact_remainder(*inputs):
        return {0: 2.0}  # it is often computed as x - trunc(x / y) * y
    # A kernel's own errors cover its float outputs, but not the codes of a quantizer.
    modelled = has_own_errors(op) and op.name not in op_groups.QUANTIZERS
    if op.name in _FULLY_MODELLED or _only_selects(op) or modelled:
        return {}
    if op.node.op_type == "QuantizeLinear":
        # Dividing by a power of two is exact, so the spec's rule for ties applies.
        inexact = ~exactness.is_power_of_two(inputs[1])
        if not inexact.any():
            return {}
        if inexact.ndim == 1 and inexact.size > 1 and not op.attributes.get("block_size"):
            later_axes = inputs[0].ndim - 1 - op.attributes.get("axis", 1) % inputs[0].ndim
            return {0: 2.0 * inexact.reshape(-1, *[1] * later_axes), 1: 2.0 * inexact}
    count = 1 if op.name in _ONLY_FIRST_INPUT_IS_DATA else len(inputs)
    # A fused quantizer adds its zero point in float, which rounds at that size.
    usual = 32.0 if op.name in op_groups.QUANTIZERS and op.domain else 2.0
    units: dict[int, float | Array] = {i: usual for i in range(count) if is_float64(inputs[i])}
    if op.name == "GridSample" and op.attributes.get("mode") != "nearest":
        # A coordinate is shifted by 1 before it is scaled, so it rounds at that size even near 0.
        units[1] = 2.0 if half else 2 + 2 / np.maximum(magnitude(inputs[1]), _FLOAT32_ROUNDOFF)
    if op.name in _RECURRENT and not half:  # a gate is a sum over the features of X, and of H
        for weights in 1, 2:
            units[weights] = max(usual, math.sqrt(inputs[weights].shape[-1]) / 4)
    if op.name in _NORMS and not half:  # 16-bit norms take their statistics in float32
        x = inputs[0]
        axis = op.attributes.get("axis", -1) if op.name == "LayerNormalization" else 1
        units[0] += math.sqrt(math.prod(x.shape[axis:])) / 4
        axes = tuple(range(2 if op.name == "InstanceNormalization" else axis % x.ndim, x.ndim))
        offsets = magnitude(x.mean(axes) / x.std(axes))
        units[0] += min(float(offsets.max(initial=0)), _LARGEST_MEAN_OVER_SPREAD)
    return units


def drift(op: Operator, inputs: Sequence[Any], output: Array) -> Array | float:
    """The further error of a long float32 sum, whose roundings may all go one way."""
    if not (output.size and inputs and is_float64(inputs[0]) and inputs[0].ndim):
        return 0.0
    error = long_sums.error_of_a_plain_loop(op, inputs, output)
    if op.name in _SUMS and op.name not in ("Add", "Sub"):
        terms = _term_count(op, inputs, output)
        return np.maximum(error, long_sums.bias_of_repeated_terms(inputs, output, terms))
    return error


def error_on_a_gpu(
    op: Operator, inputs: Sequence[Any], y: Array, evaluate: Evaluate, roundoffs: Roundoffs
) -> Array | float:
    """The further absolute error of truncated TF32, an approximate tanh, and atomic additions.

    The other approximate instructions, such as those for exp and log, are within `_FORMULAS`.
    """
    if op.name in _PRODUCT_SUMS:
        return np.asarray(0.75 * roundoffs.truncation * magnitude(y))
    if op.name == "Tanh":
        return np.asarray(roundoffs.tanh * magnitude(y))
    if op.name == "Gelu" and op.attributes.get("approximate") == "tanh":
        return error_from_tanh(inputs[0], y, roundoffs)
    if op.name.startswith("Scatter") and op.attributes.get("reduction") == "add":
        data, indices, updates = inputs
        terms = evaluate([np.zeros(data.shape), indices, np.ones(updates.shape)])[0]
        total = evaluate([magnitude(data), indices, magnitude(updates)])[0]
        running = np.maximum(magnitude(y), total / np.sqrt(terms + 1))
        return np.asarray(roundoffs.values * np.sqrt(terms) * running / 2)
    return 0.0


def may_truncate(op: Operator) -> bool:
    """True if the operator's first output comes from a matrix product, which TF32 may bias."""
    return bool(_WITH_A_MATRIX_PRODUCT.search(op.name))


def _only_selects(op: Operator) -> bool:
    """True if the operator moves values, or picks among them or among simple cases."""
    if op.name in ("Resize", "Upsample"):
        return bool(op.attributes.get("mode", "nearest") == "nearest")
    return op.name in op_groups.DATA_MOVEMENT or op.name in op_groups.PIECEWISE


def _scatters_with_arithmetic(op: Operator) -> bool:
    reduction = op.attributes.get("reduction")
    return op.name.startswith("Scatter") and reduction in ("add", "mul", "mean")


def _composite_error(
    op: Operator, inputs: Sequence[Any], y: Array, tf32: bool, working: DType
) -> Array:
    """The error of an operator that has no formula of its own: a few roundoffs of a usual value."""
    units = 8 + (_TF32_UNITS if tf32 and op.name not in _WITHOUT_TF32 else 0)
    # Even in 16 bits, coordinates and a norm's statistics are computed in float32.
    in_float32 = min(1, _FLOAT32_ROUNDOFF / roundoff(working))
    if "cubic" in op.attributes.get("mode", ""):  # the terms of its weights nearly cancel
        units += 24 * in_float32
    if op.name in _WITH_COORDINATES:  # a coordinate's or an angle's error grows with the length
        length = max(*np.shape(inputs[0]), *y.shape, 1)
        size = y.max(initial=0) if op.name in ("DFT", "STFT") else y + typical_size(y)
        error = np.full(y.shape, (units + length * in_float32) * size)
        if op.name == "Resize":  # a sample moves along a slope, which is steep also where y is 0
            resized = [old for old, new in zip(inputs[0].shape, y.shape, strict=True) if old != new]
            slope = magnitude(inputs[0]).max(initial=0)
            error = np.maximum(error, max(resized, default=0) * in_float32 * slope)
        return error
    units += long_sums.error_of_inner_sums(op, inputs) * in_float32
    absolute = 1 if _WITH_AN_ABSOLUTE_ERROR.search(op.name) else 0
    scale = units * (y + typical_size(y) + absolute)
    if op.name in _NORMS and y.size and y.shape == inputs[0].shape:
        scale = scale + _norm_statistics_error(op, inputs) * in_float32
    return np.asarray(scale)


def _norm_statistics_error(op: Operator, inputs: Sequence[Any]) -> Array:
    """The error from rounding a norm's mean and variance, which dividing by the spread magnifies.

    In a constant row only epsilon limits it.
    """
    x = inputs[0]
    if op.name == "LayerNormalization":
        rows = x.reshape(math.prod(x.shape[: op.attributes.get("axis", -1)]), -1)
    else:
        rows = x.reshape(len(x) * op.attributes.get("num_groups", x.shape[1]), -1)
    spread = np.sqrt(rows.var(1, keepdims=True) + op.attributes.get("epsilon", 1e-5))
    mean = rows.mean(1, keepdims=True)
    offsets, standardized = magnitude(mean / spread), magnitude((rows - mean) / spread)
    # The second term is for E[x²] - E[x]². Perturbing the inputs misses it in a row of 2 or 3.
    units = 2 * offsets + np.minimum(offsets, _LARGEST_MEAN_OVER_SPREAD) ** 2 * standardized / 2
    return np.asarray(units.reshape(x.shape) * magnitude(inputs[1]).max())


def _sum_error(
    op: Operator, inputs: Sequence[Any], y: Array, evaluate: Evaluate, tf32: bool
) -> Array:
    """The error of a sum. It follows the sizes of the terms, however small the result."""
    if op.name in ("Add", "Sub"):
        if op.version <= 6:  # these opsets don't broadcast as numpy does
            return np.asarray(2 * (y + typical_size(y)))
        # The operands count, as an optimizer may distribute a later factor over them.
        return np.asarray(sum(map(magnitude, inputs)))
    sizes = [magnitude(x) if is_float64(x) else x for x in inputs]
    if op.name == "Gemm" and op.attributes.get("alpha", 1) * op.attributes.get("beta", 1) < 0:
        sizes[0] = -sizes[0]  # so that the product and the bias don't cancel
    total = np.maximum(y, magnitude(evaluate(sizes)[0]))
    if op.name == "CumSum":
        terms = evaluate([np.ones(y.shape), *inputs[1:]])[0]
    else:
        terms = _term_count(op, inputs, y)
    if op.name == "MatMul" and min(inputs[0].ndim, inputs[1].ndim) > 1:
        total = total * _peakedness(sizes[0])
    running = np.maximum(y, _largest_partial_sum(op, inputs, evaluate))
    scale = (total + np.sqrt(terms) * running) / 2 + y
    if op.name == "Conv":  # Winograd's and FFT algorithms spread errors over neighbours
        scale = scale + typical_size(total) / 2
    if op.name.endswith("LpPool") and op.attributes.get("p", 2) > 2:  # 1 / p is itself rounded
        scale = scale + _ELEMENTWISE["Pow"](y, y)
    if tf32 and op.name in _PRODUCT_SUMS:
        scale = scale + _TF32_UNITS * (_norm_of_terms(inputs, evaluate) + y / 2)
    return np.asarray(scale)


def _norm_of_terms(inputs: Sequence[Any], evaluate: Evaluate) -> Array:
    """The Euclidean norm of the products that each element of a matrix product adds up."""
    squares = [x * x if is_float64(x) else x for x in inputs]
    return np.asarray(np.sqrt(magnitude(evaluate(squares)[0])))


def _peakedness(sizes: Array) -> Array:
    """How far a few large terms dominate each row, which is 1 for an even row.

    After one large term, as in attention, every addition rounds at that term's size.
    """
    spread = np.sqrt(np.mean(sizes * sizes, -1, keepdims=True)) / np.mean(sizes, -1, keepdims=True)
    return np.asarray(np.maximum(1, magnitude(spread) / _PEAKEDNESS_OF_NORMAL_DRAWS))


def _largest_partial_sum(op: Operator, inputs: Sequence[Any], evaluate: Evaluate) -> Array | float:
    """Estimates how large the running sum gets. In sorted data it may dwarf the result."""
    x = inputs[0]
    if op.name == "CumSum":
        axis, sums = int(inputs[1].item()), magnitude(evaluate(inputs)[0])
        if op.attributes.get("reverse"):
            return np.flip(np.maximum.accumulate(np.flip(sums, axis), axis), axis)
        return np.asarray(np.maximum.accumulate(sums, axis))
    if op.name == "MatMul" and inputs[1].ndim > 1 and x.shape[-1] >= 4:
        return _largest_partial_product(x, inputs[1], evaluate)
    summed_axes = []
    if op.name in ("MatMul", "Gemm"):
        summed_axes = [x.ndim - (2 if op.attributes.get("transA") else 1)]
    elif op.name in ("ReduceSum", "ReduceMean", "GlobalAveragePool", "Einsum") and is_float64(x):
        summed_axes = list(range(x.ndim))
    largest: Array | float = 0.0
    for axis in summed_axes:
        if x.shape[axis] < 4:
            continue
        position = np.arange(x.shape[axis]).reshape(-1, *[1] * (x.ndim - axis - 1))
        for share in _PARTIAL_SUMS:
            head = np.where(position < share * x.shape[axis], x, 0)
            largest = np.maximum(largest, magnitude(evaluate([head, *inputs[1:]])[0]))
    return largest


def _largest_partial_product(a: Array, b: Array, evaluate: Evaluate) -> Array:
    """`_largest_partial_sum` for MatMul, which can multiply each stretch of terms only once."""
    ends = [math.ceil(share * a.shape[-1]) for share in _PARTIAL_SUMS]
    running, largest = np.zeros(()), np.zeros(())
    for start, end in itertools.pairwise([0, *ends]):
        running = running + evaluate([a[..., start:end], b[..., start:end, :]])[0]
        largest = np.maximum(largest, magnitude(running))
    return largest


def _term_count(op: Operator, inputs: Sequence[Any], y: Array) -> float:
    """Estimates how many terms or factors go into each element of the output."""
    x = inputs[0]
    if op.name in ("MatMul", "Gemm"):
        count = x.shape[-2 if op.attributes.get("transA") else -1]
    elif op.name in ("Conv", "ConvTranspose"):
        count = math.prod(inputs[1].shape[1:])
    elif op.name in ("CumSum", "CumProd", "Einsum"):
        count = max([x.size / max(y.size, 1), *(size for v in inputs for size in np.shape(v))])
    else:
        count = math.prod(op.attributes.get("kernel_shape", ())) * x.size / max(y.size, 1)
    return float(max(count, 1))


def _softmax_error(op: Operator, x: Array, y: Array) -> Array:
    if op.name == "ReduceLogSumExp":
        return np.asarray(4 + math.sqrt(x.size / max(y.size, 1)) + 4 * y)
    axis = op.attributes.get("axis", -1 if op.version >= 13 else 1)
    length = x.shape[axis] if op.version >= 13 else math.prod(x.shape[axis:])
    units = 6 + math.sqrt(length) / 2
    if op.name == "LogSoftmax":
        return np.asarray(units + 4 * y + magnitude(x))
    return np.asarray((units + 2 * magnitude(np.log(y))) * y)


def _largest(array: Array) -> Any:
    return np.abs(array.astype(float)).max(initial=0)
