"""The large suite's matrix products, with M, N, K and the batch each large and off the tile.

Providers pack constant weights and then use other kernels, so float products come both ways.
"""

import math
from collections.abc import Iterator

import numpy as np

from epcheck.suites.builder.case_spec import CaseSpec
from epcheck.suites.builder.recipes import Call
from epcheck.suites.builder.values import RandomOperand, Shape
from epcheck.suites.large.calls import call_case
from epcheck.suites.large.reductions import terms_with_heavy_ones

_SIZES_BY_LABEL = {
    "remainders": [
        *((7, 9, 15), (17, 31, 33), (33, 17, 63), (63, 65, 31), (65, 127, 129)),
        *((129, 63, 65), (127, 129, 17), (9, 33, 127), (31, 15, 7), (64, 128, 64)),
    ],
    "square": [(259, 263, 261), (128, 512, 256), (67, 1031, 131)],
    "tall": [(1031, 35, 19), (4099, 16, 8), (65543, 5, 2)],
    "wide": [(19, 35, 1031), (8, 16, 4100), (2, 5, 65543)],
    "deep": [(5, 1031, 7), (17, 4099, 9), (4, 14336, 8)],
    "decoding": [(1, 4096, 256), (1, 2880, 67), (1, 16, 32003)],
}
"""M, K and N of each node."""
_STACKS: list[tuple[Shape, Shape]] = [
    ((1, 12, 67, 64), (1, 12, 64, 67)),
    ((1, 8, 1, 128), (1, 8, 128, 259)),
    ((3, 131, 33), (33, 35)),
    ((259, 5, 9), (259, 9, 7)),
    ((65543, 1, 3), (65543, 3, 2)),
]
_LONG_SUMS = {"past65536": (2, 65543, 3), "past1048576": (1, 1048583, 1)}


def case_specs() -> Iterator[CaseSpec]:
    """Yields the cases of the family `products`."""
    for label, sizes in _SIZES_BY_LABEL.items():
        matmuls = [_matmul((m, k), (k, n)) for m, k, n in sizes]
        gemms = [_gemm(*each, transposed=index % 2) for index, each in enumerate(sizes)]
        for op, calls in ("MatMul", matmuls), ("Gemm", gemms):
            yield call_case("products", op, "float32", label, calls)
            for dtype in ("float32", "float16") if op == "MatMul" else ("float32",):
                yield call_case("products", op, dtype, f"{label}_constant", calls, mode="weights")
        for op in "MatMulInteger", "QLinearMatMul":
            calls = [_integer_product(op, *each) for each in sizes]
            yield call_case("products", op, "uint8", label, calls, mode="weights")
    for dtype in "float32", "float16":
        yield call_case("products", "MatMul", dtype, "stacks", [_matmul(*ab) for ab in _STACKS])
    for label, (m, k, n) in _LONG_SUMS.items():
        data = RandomOperand((m, k), lambda x: terms_with_heavy_ones(x, -1))
        call = Call(data, RandomOperand((k, n), lambda x: 1 + np.abs(x) % 1))
        for op in "MatMul", "Gemm":
            yield call_case("products", op, "float32", label, [call])


def scaled_weights(shape: Shape, terms: int) -> RandomOperand:
    """Weights with which a sum of so many terms stays as large as the data."""
    return RandomOperand(shape, lambda x: x / math.sqrt(terms))


def quantized_operands(op: str, data: Shape, weights: Shape, terms: int) -> list[object]:
    """The operands of an integer product or convolution, of uint8 data and int8 weights.

    The weights have 7 bits, so that no pair of products overflows 16 bits, as it may on x86. Where
    the result is int32, the terms are mostly positive, so that long sums pass 2^24.
    """
    x = RandomOperand(data, usual_kind="full")
    if op.endswith("Integer"):
        w = RandomOperand(weights, lambda x: x % 72 - 8, dtype="int8", usual_kind="full")
        return [x, w, 3, np.array(0, np.int8)]
    w = RandomOperand(weights, lambda x: x // 2, dtype="int8", usual_kind="full")
    scale = np.array(1 / 64, np.float32)
    output_scale = np.array(math.sqrt(terms) / 50, np.float32)  # few results then saturate
    return [x, scale, 125, w, scale, np.array(0, np.int8), output_scale, 130]


def _matmul(a: Shape, b: Shape) -> Call:
    return Call(RandomOperand(a), scaled_weights(b, a[-1]))


def _gemm(m: int, k: int, n: int, transposed: int) -> Call:
    weights = scaled_weights((n, k) if transposed else (k, n), k)
    return Call(RandomOperand((m, k)), weights, RandomOperand((n,)), transB=transposed)


def _integer_product(op: str, m: int, k: int, n: int) -> Call:
    return Call(*quantized_operands(op, (m, k), (k, n), k))
