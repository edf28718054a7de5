"""The large suite's broadcasting, in the patterns that models use, past 65,536 elements.

The operators' recipes give the values and attributes, and only the shapes are replaced.
"""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from epcheck.suites.builder.case_spec import CaseSpec
from epcheck.suites.builder.choices import NodeChoices
from epcheck.suites.builder.recipes import RECIPES, Call
from epcheck.suites.builder.values import RandomOperand, Shape
from epcheck.suites.large.axes import usual_schema
from epcheck.suites.large.calls import call_case

BROADCASTING = """Add Sub Mul Div Pow Mod Max Min Sum Mean PRelu Where Equal Less LessOrEqual
    Greater GreaterOrEqual And Or Xor BitwiseAnd BitwiseOr BitwiseXor BitShift""".split()  # noqa: SIM905
_COMMONEST = ("Add", "Sub", "Mul", "Div", "Where")
_SHAPES_BY_LABEL: dict[str, list[tuple[Shape, Shape]]] = {
    "rows": [((67, 1031), (67, 1031)), ((17, 4100), (4100,)), ((1031, 67), (1031, 1))],
    "images": [((2, 67, 23, 23), (67, 1, 1)), ((2, 3, 107, 109), (2, 1, 1, 109))],
    "scalars": [((70001,), ()), ((259, 1), (1, 263))],
}


def case_specs() -> Iterator[CaseSpec]:
    """Yields the cases of the family `broadcasts`."""
    for op in BROADCASTING:
        dtype = RECIPES[op].types(usual_schema(op))[0]
        for label, pairs in _SHAPES_BY_LABEL.items():
            calls = [functools.partial(with_shapes, pair) for pair in pairs]
            if op in _COMMONEST or label == "rows":
                yield call_case("broadcasts", op, dtype, label, calls)
            if op in _COMMONEST and label == "rows":
                yield call_case("broadcasts", op, "float16", label, calls)


def with_shapes(shapes: Sequence[Shape], d: NodeChoices) -> Call:
    """The call of an element-wise operator's recipe, whose operands take these shapes in turn."""
    plain = {"count": (2,), "exponent type": (d.dtype,), "bounds": ((0, 2),), "ratio": (None,)}
    call = RECIPES[d.op].make(replace(d, overrides={**d.overrides, **plain}))
    call.operands = [
        replace(operand, shape=shape) if isinstance(operand, RandomOperand) else operand
        for operand, shape in zip(call.operands, itertools.cycle(shapes))
    ]
    return call
