"""The large suite's families `millions` and `huge`, whose tensors repeat a few rows.

Each case is an ordinary one of 7 rows, which `checks.parity.repetition` then runs with those rows
repeated. So the operator must treat each row alike, and no other first axis may have the size 7.
No power of two divides by 7, so an index that wraps around finds another value.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from epcheck.loading.discover import Case, generated
from epcheck.model.types import Model, Repetition
from epcheck.suites.builder.case_spec import CaseSpec, make_model
from epcheck.suites.builder.choices import NodeChoices
from epcheck.suites.builder.nodes import ConstantMode
from epcheck.suites.builder.recipes import RECIPES, Call
from epcheck.suites.builder.recipes.registry import MakeCall
from epcheck.suites.builder.schemas import onnx_type
from epcheck.suites.builder.values import RandomOperand, positive
from epcheck.suites.large.axes import usual_schema
from epcheck.suites.large.calls import call_case
from epcheck.suites.large.elementwise import BROADCASTING, with_shapes

_PERIOD, _WIDTH = 7, 1028
"""A row of each case's largest tensor has at least `_WIDTH` elements."""
_ROWS, _IMAGES = RandomOperand((_PERIOD, _WIDTH)), RandomOperand((_PERIOD, 4, 16, 18))
_PER_COLUMN, _PER_CHANNEL = RandomOperand((_WIDTH,)), RandomOperand((4,))
_SHARE_PAST_THE_LIMIT = 1 / 256
_FLOATS = ("float16", "float32")
_COMMONEST = ("Relu", "Sigmoid", "Tanh", "Gelu", "Add", "Mul", "Where", "Cast")
"""The element-wise operators that go past 2^24 elements, where the others go past 2^22."""


def _cast(d: NodeChoices) -> Call:
    other = {"uint8": "int8", "float16": "float32", "float32": "float16"}
    return Call(_ROWS, to=onnx_type(other[d.dtype]))


_BY_ROW: dict[str, Call] = {
    **dict.fromkeys(("Softmax", "LogSoftmax", "ArgMax"), Call(_ROWS, axis=-1)),
    **dict.fromkeys(("ReduceSum", "ReduceMean", "ReduceMax"), Call(_ROWS, axes=[-1])),
    **dict.fromkeys(("MaxPool", "AveragePool"), Call(_IMAGES, kernel_shape=[2, 2], outputs=1)),
    **dict.fromkeys(
        ("MatMul", "Gemm"), Call(RandomOperand((_PERIOD, 4)), RandomOperand((4, _WIDTH)))
    ),
    "LayerNormalization": Call(_ROWS, _PER_COLUMN, _PER_COLUMN),
    "RMSNormalization": Call(_ROWS, _PER_COLUMN),
    "InstanceNormalization": Call(_IMAGES, _PER_CHANNEL, _PER_CHANNEL),
    "BatchNormalization": Call(
        _IMAGES, *[_PER_CHANNEL] * 3, RandomOperand((4,), positive), outputs=1
    ),
    "Conv": Call(_IMAGES, RandomOperand((4, 4, 3, 3)), pads=[1] * 4),
    "GlobalAveragePool": Call(_IMAGES),
    "QuantizeLinear": Call(_ROWS, 1 / 32, np.array(128, np.uint8)),
    "Transpose": Call(RandomOperand((_PERIOD, 32, 36)), perm=[0, 2, 1]),
    "Concat": Call(_ROWS, RandomOperand((_PERIOD, 4)), axis=1),
    "Slice": Call(_ROWS, [3], [_WIDTH], axes=[1]),
    "Pad": Call(_ROWS, [0, 1, 0, 3]),
    "Expand": Call(RandomOperand((_PERIOD, 1)), [1, _WIDTH]),
    "Gather": Call(_ROWS, np.arange(_WIDTH)[::-1], axis=1),
}
_HUGE: dict[str, tuple[Call | MakeCall, tuple[str, ...]]] = {
    "Relu": (Call(_ROWS), ("int8", *_FLOATS)),
    "Add": (Call(RandomOperand((_PERIOD, 1)), _PER_COLUMN), ("uint8", *_FLOATS)),
    "Cast": (_cast, ("uint8", *_FLOATS)),
    "Transpose": (_BY_ROW["Transpose"], ("uint8", *_FLOATS)),
    # These two read the last rows, as they count from the back.
    "Slice": (Call(_ROWS, [-6], [-1], axes=[0]), ("uint8", *_FLOATS)),
    "Gather": (Call(_ROWS, np.array([-1, 0, -3, -7]), axis=0), ("uint8", *_FLOATS)),
    "ReduceSum": (_BY_ROW["ReduceSum"], _FLOATS),
    "Softmax": (_BY_ROW["Softmax"], _FLOATS),
    "MatMul": (_BY_ROW["MatMul"], _FLOATS),
}
"""Each operator's node, and its types from the narrowest on."""


def cases() -> Iterator[Case]:
    """Yields the cases of both families."""
    for op, recipe in sorted(RECIPES.items()):
        schema = usual_schema(op)
        is_unary = recipe.category == "unary" and len(schema.inputs) == 1
        call: Call | MakeCall
        if op in _BY_ROW:
            call, power = _BY_ROW[op], 24
        elif is_unary or op in (*BROADCASTING, "Clip", "Cast"):
            call = _cast if op == "Cast" else functools.partial(with_shapes, [_ROWS.shape])
            power = 24 if op in _COMMONEST else 22
        else:
            continue
        # Of two operands with repeated rows, neither can be a constant.
        mode: ConstantMode = "weights" if op in _BY_ROW and op != "Concat" else "usual"
        dtype, label = recipe.types(schema)[0], f"past{2**power}"
        spec = call_case("millions", op, dtype, label, [call], mode=mode)
        yield _case(spec.name, [spec], 2**power)
    for op, (call, types) in _HUGE.items():
        specs = [call_case("huge", op, dtype, f"past{2**31}", [call]) for dtype in types]
        yield _case(specs[-1].name.replace(types[-1], "narrowest"), specs, 2**31)


def _case(name: str, specs: Sequence[CaseSpec], elements: int) -> Case:
    """A case whose largest tensor passes so many elements, in the first spec's type that runs."""
    case_id = f"large/{name}"

    def make(scratch: Path) -> Model:
        *narrower, widest = (_repeating(make_model(case_id, s, scratch), elements) for s in specs)
        return replace(widest, in_narrower_types=tuple(narrower))

    return generated(case_id, make)


def _repeating(model: Model, elements: int) -> Model:
    """Adds the odd number of repeats with which the model passes so many elements."""
    times = math.ceil(elements * (1 + _SHARE_PAST_THE_LIMIT) / (_PERIOD * _WIDTH)) | 1
    return replace(model, repetition=Repetition(_PERIOD, times))
