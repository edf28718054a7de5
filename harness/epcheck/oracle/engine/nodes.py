"""One node without subgraphs, from its input values to its output values."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from epcheck.oracle import float_types
from epcheck.oracle.engine import choices, exactness, rounding_classes
from epcheck.oracle.engine.evaluations import (
    FAILED,
    WIDE_LANE,
    Evaluations,
    Reliability,
    Value,
    marks_of,
)
from epcheck.oracle.engine.evaluators import Evaluate, Evaluators
from epcheck.oracle.engine.operator import InferredType, Operator
from epcheck.oracle.engine.overflow import let_the_body_overflow
from epcheck.oracle.engine.replicas import Replication
from epcheck.oracle.engine.source_errors import ignoring_source_errors, stop_if_out_of_memory
from epcheck.oracle.engine.unspecified import NodeContext
from epcheck.oracle.engine.voting import Vote, VoteResult, is_literal
from epcheck.oracle.float_types import DType

Inputs = Sequence[Value | None]

_LONGEST_SHAPE = 8


class NodeEvaluator:
    def __init__(
        self, op: Operator, ask_cpu: bool, graph_outputs: frozenset[str], exposed: bool
    ) -> None:
        self._op, self._ask_cpu, self._graph_outputs = op, ask_cpu, graph_outputs
        self._exposed = exposed
        self._sources: Evaluators | None = None

    def run(self, inputs: Inputs, lanes: Evaluations) -> list[Value]:
        if self._op.node.op_type == "CastLike" and inputs[1] and inputs[1].dtype is not None:
            self._op = _as_cast(self._op, inputs[1].dtype)
        op, inputs = self._op, inputs[: len(self._op.inputs)]
        marks = _inherited(op, inputs)
        values = [None if value is None else value.exact for value in inputs]
        if any(value is FAILED for value in values) or (marks.random and marks.shape_in_doubt):
            return [lanes.unknown(marks)] * len(op.outputs)
        dtypes = [None if value is None else value.dtype for value in inputs]
        sources = self._sources = self._sources or Evaluators(op, dtypes)
        forms = op.infer(values, dtypes)
        ruling, exact = self._decide(sources, values, dtypes, forms, marks)
        marks |= ruling.marks
        if ruling.evaluate is None:
            return [lanes.unknown(marks)] * len(op.outputs)
        types = _output_types(exact, forms, dtypes, sources)
        evaluate = _typed(ruling.evaluate, types)
        exact = _conform(exact, types)
        lanes.check_size(exact)
        if marks.random:
            return [
                Value([y] * lanes.count, t, marks, _bounds(op))
                for y, t in zip(exact, types, strict=True)
            ]
        if op.name == "Constant":
            return [lanes.enter(float_types.narrow(exact[0], types[0]), marks)]
        folded = not marks.from_data and all(_is_small(value) for value in values)
        if folded:  # shape arithmetic is done on the host, at full precision
            inputs = [None if value is None else lanes.at_full_precision(value) for value in inputs]
        rows = Replication(op, inputs, evaluate, exact, types, lanes).run(self._exposed)
        if op.name == "Cast":
            self._let_casts_vary(rows, inputs, types[0], lanes)
        let_the_body_overflow(op, values, dtypes, rows, lanes)
        marks |= Reliability(flips=_flips(op, rows, types[0]))
        working = None if types[0] is None else lanes.working(types[0])
        situation = NodeContext(op, values, exact, evaluate, lanes.rng, working)
        outputs = self._values(rows, types, marks | _shakiness(op, values), situation, lanes)
        return [lanes.lowered(value) for value in outputs] if folded else outputs

    def _values(
        self,
        rows: list[list[Any]],
        types: list[DType | None],
        marks: Reliability,
        situation: NodeContext,
        lanes: Evaluations,
    ) -> list[Value]:
        choice = choices.open_choice(rows, situation, lanes)
        # A choice made upstream may put an element anywhere.
        bounded = None if marks.open_because else choice
        return [
            Value(
                [row[index] for row in rows],
                dtype,
                marks | Reliability(open_because=choice.why if choice else None),
                unordered=self._unordered(name),
                limits=choices.limits(bounded, situation, index) if bounded else None,
            )
            for index, (name, dtype) in enumerate(zip(self._op.outputs, types, strict=True))
        ]

    def _decide(
        self,
        sources: Evaluators,
        values: list[Any],
        dtypes: list[DType | None],
        forms: list[InferredType],
        marks: Reliability,
    ) -> tuple[VoteResult, list[Any]]:
        op = self._op
        if op.name in rounding_classes.TRIVIAL and is_literal(op):
            with ignoring_source_errors():  # then the others are asked
                outputs = sources.reference(values)
                if all(map(InferredType.admits, forms, outputs)):
                    return VoteResult(sources.reference), outputs
        if marks.random:  # only the shape matters, so the quickest source will do
            for evaluate in (sources.cpu, sources.reference)[not self._ask_cpu :]:
                with ignoring_source_errors():
                    return VoteResult(evaluate), evaluate(values)
        # The CPU provider dies of some of the divisions whose result is undefined.
        deadly = (
            op.name in ("Div", "Mod")
            and not float_types.is_wide(values[1])
            and not np.all(values[1])
        )
        ruling = Vote(op, sources, values, dtypes, forms).rule(self._ask_cpu and not deadly)
        try:
            return ruling, ruling.evaluate(values) if ruling.evaluate else []
        except Exception as error:
            stop_if_out_of_memory(error)
            return VoteResult(
                None, Reliability(doubt=f"{op} fails on unrounded inputs: {error}")
            ), []

    def _let_casts_vary(
        self, rows: list[list[Any]], inputs: Inputs, dtype: DType | None, lanes: Evaluations
    ) -> None:
        source = inputs[0]
        if source is None or dtype is None or not float_types.is_real(dtype):
            return
        if lanes.working(dtype) != dtype and source.marks.from_data:
            for lane in lanes.replicas:
                if (y := rows[lane][0]) is not FAILED:
                    rows[lane] = [lanes.stored_as(lane, y, dtype)]
        if float_types.is_real(source.dtype) and self._op.outputs[0] not in self._graph_outputs:
            rows[WIDE_LANE] = [source.lanes[WIDE_LANE]]

    def _unordered(self, name: str) -> tuple[int, str] | None:
        op = self._op
        if op.name != "TopK" or op.attributes.get("sorted", 1):
            return None
        key = op.outputs[-1] if op.outputs[-1] in self._graph_outputs else name
        return op.attributes.get("axis", -1), key


def _inherited(op: Operator, inputs: Inputs) -> Reliability:
    marks = marks_of(inputs)
    given = [value for value in inputs if value is not None]
    if op.name in ("Shape", "Size", "EyeLike") and not marks.shape_in_doubt:
        return Reliability(shaky=marks.shaky, open_because=marks.open_because)
    if op.name == "Mul" and marks.random and not marks.shape_in_doubt:
        for value in given:  # noise scaled by zero is gone
            if not value.marks.doubt and not np.any(value.exact):
                return value.marks
    deciding = (
        given[1:]
        if op.name in rounding_classes.SHAPED_BY_OPERANDS or op.name.startswith("Reduce")
        else []
    )
    if op.name in rounding_classes.SHAPED_BY_VALUES:
        deciding = given[1:] if op.name in ("Resize", "Upsample", "Compress") else given
    if any(value.marks.doubt for value in deciding):
        marks |= Reliability(shape_in_doubt=True)
    if _is_random(op, inputs):
        marks = (
            Reliability(doubt=f"the model is random: {op} has no right value", random=True) | marks
        )
    return marks


def _shakiness(op: Operator, values: Sequence[Any]) -> Reliability:
    if op.name == "Cast" and op.attributes["to"] == onnx.TensorProto.STRING:
        return Reliability(shaky="the spec doesn't say how a number is written as a string")
    if exactness.size_hangs_on_rounding(op, values):
        return Reliability(shaky=f"rounding decides the size that {op} gives")
    return Reliability()


def _flips(op: Operator, rows: list[list[Any]], dtype: DType | None) -> bool:
    if op.name not in rounding_classes.STEPS or (op.name == "Cast" and float_types.is_real(dtype)):
        return False
    return any(y is not exact for row in rows for y, exact in zip(row, rows[0], strict=True))


def _is_small(value: Any) -> bool:
    return value is None or (isinstance(value, np.ndarray) and value.size <= _LONGEST_SHAPE)


def _is_random(op: Operator, inputs: Inputs) -> bool:
    if op.name != "Dropout":
        return op.name in rounding_classes.RANDOM
    ratio, training = (*inputs[1:], None, None)[:2]
    return bool(training and np.any(training.exact) and (ratio is None or np.any(ratio.exact)))


def _bounds(op: Operator) -> tuple[float, float] | None:
    if op.name.startswith("RandomUniform") or op.name == "Bernoulli":
        return op.attributes.get("low", 0.0), op.attributes.get("high", 1.0)
    return None


def _as_cast(op: Operator, dtype: DType) -> Operator:
    """In float64 the second input no longer shows its type."""
    to = onnx.helper.np_dtype_to_tensor_dtype(dtype)
    node = onnx.helper.make_node("Cast", op.node.input[:1], op.node.output, op.node.name, to=to)
    node.attribute.extend(op.node.attribute)
    return Operator(node, op.opsets)


def _output_types(
    exact: list[Any], forms: list[InferredType], inputs: list[DType | None], sources: Evaluators
) -> list[DType | None]:
    floats = [dtype for dtype in (*inputs, *sources.cpu_dtypes) if float_types.is_real(dtype)]
    seen = map(float_types.type_of, exact)
    return [
        form.dtype or (floats[0] if floats and float_types.is_real(dtype) else dtype)
        for form, dtype in zip(forms, seen, strict=True)
    ]


def _conform(outputs: list[Any], types: list[DType | None]) -> list[Any]:
    """onnx.reference is careless of result types."""
    return [
        y.astype(float_types.FLOAT64 if float_types.is_real(t) else t, copy=False)
        if isinstance(y, np.ndarray) and t is not None
        else y
        for y, t in zip(outputs, types, strict=True)
    ]


def _typed(evaluate: Evaluate, types: list[DType | None]) -> Evaluate:
    def typed(values: Sequence[Any]) -> list[Any]:
        outputs = evaluate(values)
        # A rule of `freedom` runs integer operators on floats, and wants floats back.
        shadow = any(
            float_types.is_wide(y) and not float_types.is_real(t)
            for y, t in zip(outputs, types, strict=True)
        )
        return outputs if shadow and float_types.is_wide(values[0]) else _conform(outputs, types)

    return typed


def with_marks(values: Sequence[Value], marks: Reliability) -> list[Value]:
    return [replace(value.marked(marks), unordered=None, limits=None) for value in values]
