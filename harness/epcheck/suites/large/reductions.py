"""The large suite's long reductions, on values in which a lost term shows.

Among a million random terms, one that is dropped hides in the tolerance for rounding. So each row
has a few heavy terms where kernels lose some: at both ends, and on both sides of each power of two.
The light terms are positive and make up about half of the sum, so an accumulator that stops
growing, as one in float16 does, shows too. Sums also get small whole numbers, which float32 adds
exactly, and there any lost term shows.
"""

import functools
from collections.abc import Callable, Iterator

import numpy as np

from epcheck.suites.builder.case_spec import CaseSpec
from epcheck.suites.builder.recipes import Call
from epcheck.suites.builder.values import Array, RandomOperand, Shape
from epcheck.suites.large.calls import call_case

_ROWS_BY_LABEL: dict[str, list[tuple[Shape, int]]] = {
    "past256": [((5, 259), 1), ((3, 1031), 1), ((1031, 3), 0), ((2, 320, 5), 1)],
    "past4096": [((3, 4099), 1), ((2, 8192), 1), ((4099, 3), 0), ((2, 4352, 2), 1)],
    "past65536": [((2, 65543), 1), ((65543, 2), 0)],
    "past1048576": [((1, 1048583), 1)],
}
"""Each node's shape, and the axis that it works along."""
_SUM_OF_TERMS = 1000
"""About what a row's terms add up to. Float16 holds that, and each term."""
_FROM_TERMS: dict[str, Callable[[Array], Array]] = {
    **dict.fromkeys(("ReduceSum", "ReduceMean", "ReduceL1", "ReduceLogSum"), np.asarray),
    **dict.fromkeys(("ReduceL2", "ReduceSumSquare", "LpNormalization"), np.sqrt),
    **dict.fromkeys(("ReduceLogSumExp", "Softmax", "LogSoftmax"), np.log),
    "ReduceProd": lambda terms: np.exp(terms / _SUM_OF_TERMS * 8),
    "GlobalAveragePool": np.asarray,
    "GlobalLpPool": np.sqrt,
}
"""For each operator, the input that makes it add up these terms."""
_EXTREMES = {"ReduceMax": 1, "ArgMax": 1, "Hardmax": 1, "GlobalMaxPool": 1}
_EXTREMES |= {"ReduceMin": -1, "ArgMin": -1}
_IN_FLOAT16 = ("ReduceSum", "ReduceMean", "ReduceL2", "GlobalAveragePool", "Softmax", "ArgMax")
_NOT_PAST_A_MILLION = ("LpNormalization", "LogSoftmax", "Hardmax", "ReduceProd")
"""Their outputs are as long as their inputs, or their factors would round to 1."""


def case_specs() -> Iterator[CaseSpec]:
    """Yields a case for each operator and length."""
    for label, rows in _ROWS_BY_LABEL.items():
        is_longest = label == "past1048576"
        for op in *_FROM_TERMS, *_EXTREMES:
            if is_longest and op in _NOT_PAST_A_MILLION:
                continue
            calls = [_call(op, shape, axis) for shape, axis in rows]
            yield call_case("reductions", op, "float32", label, calls)
            if op in _IN_FLOAT16 and label in ("past4096", "past65536"):
                yield call_case("reductions", op, "float16", label, calls)
        for op in ("ReduceSum",) if is_longest else ("ReduceSum", "CumSum"):
            calls = [_along(op, RandomOperand(shape, _from_1_to_3), axis) for shape, axis in rows]
            for dtype in "float32", "int32":
                yield call_case("counts", op, dtype, label, calls)


def heavy_positions(length: int) -> list[int]:
    """The ends of an axis, and the positions on both sides of each power of two from 32 on."""
    powers = [2**exponent for exponent in range(5, (length - 1).bit_length())]
    return sorted({0, length - 2, length - 1, *powers, *(power - 1 for power in powers)})


def terms_with_heavy_ones(values: Array, axis: int) -> Array:
    """Maps random values to positive terms, of which the heavy ones make up half of each row."""
    terms = 1 + np.abs(values.astype(float)) % 1
    length = values.shape[axis]
    positions = heavy_positions(length)
    np.moveaxis(terms, axis, 0)[positions] *= length / len(positions)
    return np.asarray(terms * _SUM_OF_TERMS / (3 * length))


def _with_late_extremes(values: Array, axis: int, sign: int) -> Array:
    """Puts each row's largest value (or smallest, for a negative sign) in another heavy position.

    The first row has it last.
    """
    rows = np.moveaxis(values.copy(), axis, -1)
    positions = heavy_positions(rows.shape[-1])[::-1]
    for number, row in enumerate(np.ndindex(rows.shape[:-1])):
        rows[row][positions[2 * number % len(positions)]] = sign * (20 + number)
    return np.moveaxis(rows, -1, axis)


def _from_1_to_3(values: Array) -> Array:
    return np.asarray(1 + np.floor(np.abs(values) * 7) % 3)


def _call(op: str, shape: Shape, axis: int) -> Call:
    """A node that reduces one long axis."""
    if op.startswith("Global"):  # it reduces the axes after the channels
        shape, axis = (1, int(np.prod(shape)) // shape[axis], shape[axis], 1), 2
    if op in _EXTREMES:
        constrain = functools.partial(_with_late_extremes, axis=axis, sign=_EXTREMES[op])
        return _along(op, RandomOperand(shape, constrain), axis)
    data = RandomOperand(shape, lambda x: _FROM_TERMS[op](terms_with_heavy_ones(x, axis)))
    return _along(op, data, axis)


def _along(op: str, data: RandomOperand, axis: int) -> Call:
    """A node that works along one axis. The last is written as -1, as exporters do."""
    axis = -1 if axis == len(data.shape) - 1 else axis
    return Call(data, axes=[axis]) if op.startswith("Reduce") else Call(data, axis=axis)
