"""Decides which source is right about one node on its actual inputs.

Every source has bugs and gaps. Two are asked; if they differ, or contradict ONNX's shape inference,
more witnesses are heard and the weightier side wins.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from epcheck.oracle import float_types
from epcheck.oracle.engine import rounding, rounding_classes
from epcheck.oracle.engine.evaluations import Reliability
from epcheck.oracle.engine.evaluators import Evaluate, Evaluators
from epcheck.oracle.engine.operator import InferredType, Operator
from epcheck.oracle.engine.source_errors import ignoring_source_errors, stop_if_out_of_memory
from epcheck.oracle.float_types import FLOAT32, FLOAT64, DType
from epcheck.oracle.kernels import KERNELS

_OWN, _REFERENCE, _CPU = "epcheck's kernel", "onnx.reference", "the CPU provider"
_TOO_LARGE_FOR_PYTHON_LOOPS = 100_000
_AGREEMENT_UNITS = 64
_FIRST_MODERN_OPSET = 11
_TIES = 0.01
_NUDGE = 2.0**-20


@dataclass
class Candidate:
    name: str
    evaluate: Evaluate
    outputs: list[Any]
    weight: int


@dataclass(frozen=True)
class VoteResult:
    evaluate: Evaluate | None
    """None if no source can run the node."""
    marks: Reliability = field(default_factory=Reliability)


class Vote:
    def __init__(
        self,
        op: Operator,
        sources: Evaluators,
        values: Sequence[Any],
        dtypes: Sequence[DType | None],
        forms: Sequence[InferredType],
    ) -> None:
        self._op, self._sources, self._forms = op, sources, forms
        # All get inputs that the declared types hold exactly, or a step might flip for one of them.
        self._values = [
            float_types.widen(float_types.narrow(v, t)) for v, t in zip(values, dtypes, strict=True)
        ]
        self._in_double = FLOAT64 in dtypes and not any(t == FLOAT32 for t in dtypes)
        self._coarsest = max(
            (t for t in dtypes if t is not None and float_types.is_real(t)),
            key=float_types.roundoff,
            default=FLOAT32,
        )
        self._heard: list[Candidate] = []
        self._errors: list[str] = []

    def rule(self, ask_cpu: bool) -> VoteResult:
        op, sources = self._op, self._sources
        cpu = self._hear(_CPU, sources.cpu, 1) if ask_cpu else None
        slow = op.name in rounding_classes.LOOPS_IN_PYTHON and cpu is not None
        if op.name in KERNELS:
            # Exact integer arithmetic outweighs two sources that both go through floats.
            self._hear(
                _OWN, sources.kernel, 2 if any(map(float_types.is_wide, self._values)) else 3
            )
        if not self._settled() and not (slow and self._size(cpu) > _TOO_LARGE_FOR_PYTHON_LOOPS):
            reference = self._hear(_REFERENCE, sources.reference, 2 if is_literal(op) else 1)
            if not self._settled():
                self._hear("its function body", sources.function_body, 1)
                self._hear_twin(reference, "another opset", sources.another_opset)
                if cpu and reference and not is_literal(op) and not self._agree(reference, cpu):
                    self._discredit_who_ignores_a_setting(reference, cpu)
                if cpu:
                    self._hear_twin(cpu, "the CPU in another type", sources.cpu_in_another_type)
        if not self._heard:
            reason = self._errors[0] if self._errors else "no source was asked"
            return VoteResult(None, Reliability(doubt=f"no source can evaluate {op}: {reason}"))
        return self._count(prefer_cpu=slow and not self._in_double)

    def _hear(self, name: str, evaluate: Evaluate, weight: int) -> Candidate | None:
        try:
            outputs = evaluate(self._values)
        except Exception as error:  # a source may lack the operator, or be wrong to raise
            stop_if_out_of_memory(error)
            self._errors.append(" ".join(str(error).split())[-200:])
            return None
        if len(outputs) != len(self._forms):
            return None
        self._heard.append(Candidate(name, evaluate, outputs, weight))
        return self._heard[-1]

    def _hear_twin(self, twin: Candidate | None, name: str, evaluate: Evaluate) -> None:
        """The same code by another road. It can discredit its twin, but not second it."""
        heard = self._hear(name, evaluate, 1)
        if heard and twin:
            others = [t for t in self._heard if t is not heard and t is not twin]
            if self._agree(heard, twin) or not any(self._agree(heard, t) for t in others):
                self._heard.pop()
            else:
                twin.weight -= 1

    def _discredit_who_ignores_a_setting(self, reference: Candidate, cpu: Candidate) -> None:
        """If both give one source's answer once a setting is dropped, that source ignores it."""
        for plainer, values in self._sources.with_one_setting_dropped(self._values):
            with ignoring_source_errors():  # the setting may be required
                a = _without_a_setting(reference, plainer.reference, values)
                b = _without_a_setting(cpu, plainer.cpu, values)
                for testimony in (reference, cpu) if self._agree(a, b) else ():
                    if self._agree(a, testimony):
                        testimony.weight = 0
                        return

    def _settled(self) -> bool:
        return len(self._heard) > 1 and self._fits(self._heard[0]) and len(self._sides()) == 1

    def _fits(self, testimony: Candidate) -> bool:
        return all(map(InferredType.admits, self._forms, testimony.outputs))

    def _sides(self) -> list[list[Candidate]]:
        sides: list[list[Candidate]] = []
        # float64 sources first: they stand for their side.
        for testimony in sorted(self._heard, key=lambda t: (t.name != _OWN, t.name != _REFERENCE)):
            side = next((side for side in sides if self._agree(side[0], testimony)), None)
            if side is None:
                sides.append([testimony])
            else:
                side.append(testimony)
        return sides

    def _count(self, prefer_cpu: bool) -> VoteResult:
        def weight(side: list[Candidate]) -> int:
            return sum(testimony.weight for testimony in side)

        everyone = self._sides()
        sides = sorted((s for s in everyone if self._fits(s[0])), key=weight, reverse=True)
        if not sides:
            doubt = f"ONNX's shape inference contradicts {everyone[0][0].name} on {self._op}"
            return VoteResult(
                everyone[0][0].evaluate, Reliability(doubt=doubt, shape_in_doubt=True)
            )
        best = sides[0]
        evaluate = next((t for t in best if prefer_cpu and t.name == _CPU), best[0]).evaluate
        if len(sides) > 1 and weight(sides[1]) == weight(best):
            shapes = [
                [np.shape(v) for v in side[0].outputs if not isinstance(v, list)] for side in sides
            ]
            doubt = f"nothing decides between {best[0].name} and {sides[1][0].name} on {self._op}"
            return VoteResult(
                evaluate, Reliability(doubt=doubt, shape_in_doubt=shapes[0] != shapes[1])
            )
        alone = [testimony.name for testimony in best] == [_CPU]
        return VoteResult(evaluate, Reliability(cpu_only=self._op.node.op_type if alone else None))

    def _agree(self, a: Candidate, b: Candidate) -> bool:
        return all(
            self._close(x, y, a, index, self._unit(a, b, index))
            for index, (x, y) in enumerate(zip(a.outputs, b.outputs, strict=True))
        )

    def _unit(self, a: Candidate, b: Candidate, output: int) -> float:
        """How finely the coarser of two sources computes."""
        types = [self._forms[output].dtype or FLOAT32]
        if _CPU in (a.name, b.name) and output < len(self._sources.cpu_dtypes):
            types = [self._sources.cpu_dtypes[output] or FLOAT32]
        if {a.name, b.name} - {_OWN, _REFERENCE, _CPU}:
            types.append(self._coarsest)
        return max((float_types.roundoff(t) for t in types if float_types.is_real(t)), default=0.0)

    def _close(self, x: Any, y: Any, source: Candidate, output: int, unit: float) -> bool:
        if isinstance(x, list) and isinstance(y, list):
            return len(x) == len(y) and all(
                self._close(p, q, source, output, unit) for p, q in zip(x, y, strict=True)
            )
        if not isinstance(x, np.ndarray) or not isinstance(y, np.ndarray):
            return type(x) is type(y)
        if x.shape != y.shape:
            return False
        if x.dtype != y.dtype and "O" not in (x.dtype.kind, y.dtype.kind):
            x, y = (x, y.astype(x.dtype)) if float_types.is_wide(y) else (x.astype(y.dtype), y)
        wrong = float_types.differs(x, y)
        if not wrong.any():
            return True
        if self._op.name in rounding_classes.ROUNDING_JUMPS and float_types.is_integer(x.dtype):
            steps = np.abs(x.astype(np.int64) - y.astype(np.int64))
            return bool(
                steps.max() <= 1
                and wrong.mean() < _TIES + 256 * float_types.roundoff(self._coarsest)
            )  # a few ties, rounded apart
        if not float_types.is_wide(x):
            return False
        error, size = (
            np.abs(x - y)[wrong],
            (float_types.magnitude(x) + float_types.typical(x))[wrong],
        )
        if (error <= _AGREEMENT_UNITS * unit * size).all():
            return True
        with ignoring_source_errors():  # then the plain bound stands
            size = size + self._conditioning(source, output)[wrong]
        return bool((error <= _AGREEMENT_UNITS * unit * size).all())

    def _conditioning(self, source: Candidate, output: int) -> float_types.Array:
        """The units by which cancellation inside the operator magnifies rounding."""
        y, rng = source.outputs[output], np.random.default_rng(0)
        scale = rounding.error_scale(self._op, self._values, y, source.evaluate)
        units = np.zeros(y.shape) + (0 if scale is None else scale / 8)
        if inputs := rounding.input_errors(self._op, self._values, half=False):
            nudged = [
                v * (1 + _NUDGE * rng.choice([-1, 1], v.shape)) if index in inputs else v
                for index, v in enumerate(self._values)
            ]
            moved = float_types.magnitude(source.evaluate(nudged)[output] - y) / _NUDGE
            units = units + moved + float_types.typical(moved)
        return np.asarray(units)

    @staticmethod
    def _size(testimony: Candidate | None) -> int:
        return max((np.size(v) for v in testimony.outputs), default=0) if testimony else 0


def _without_a_setting(testimony: Candidate, plainer: Evaluate, kept: Sequence[Any]) -> Candidate:
    """It must evaluate as it answers, or the setting's whole effect would count as rounding."""

    def evaluate(values: Sequence[Any]) -> list[Any]:
        return plainer([None if k is None else v for k, v in zip(kept, values, strict=True)])

    return replace(testimony, evaluate=evaluate, outputs=plainer(kept))


def is_literal(op: Operator) -> bool:
    # Old opsets have attributes, such as `broadcast`, that onnx.reference ignores.
    return op.name in rounding_classes.LITERAL and (
        op.version >= _FIRST_MODERN_OPSET or not op.attributes
    )
