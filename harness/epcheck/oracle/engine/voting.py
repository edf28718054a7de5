"""Decides which evaluator is right about one node, on its actual inputs.

Every evaluator has bugs and gaps, so two are asked. If they differ, or contradict ONNX's shape
inference, more are asked. Those that agree form a group, and the group with the most weight wins.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from epcheck.oracle import float_types
from epcheck.oracle.engine import op_groups, rounding
from epcheck.oracle.engine.evaluations import Reliability
from epcheck.oracle.engine.evaluators import Evaluate, Evaluators
from epcheck.oracle.engine.operator import InferredType, Operator
from epcheck.oracle.engine.source_errors import ignoring_source_errors, stop_if_out_of_memory
from epcheck.oracle.float_types import FLOAT32, DType, is_float64, is_real, magnitude, roundoff
from epcheck.oracle.kernels import KERNELS

_KERNEL, _REFERENCE, _CPU = "epcheck's kernel", "onnx.reference", "the CPU provider"
_TOO_LARGE_FOR_PYTHON_LOOPS = 100_000
_AGREEMENT_ROUNDOFFS = 64
_FIRST_MODERN_OPSET = 11
_SHARE_OF_TIES = 0.01
_PERTURBATION = 2.0**-20


@dataclass
class Candidate:
    """An evaluator, its outputs for the node, and the weight of its vote."""

    name: str
    evaluate: Evaluate
    outputs: list[Any]
    weight: int


@dataclass(frozen=True)
class VoteResult:
    """The winning evaluator, and how far its outputs can be relied on."""

    evaluate: Evaluate | None
    """None if no evaluator can run the node."""
    reliability: Reliability = field(default_factory=Reliability)


class Vote:
    """One vote among the evaluators, on a node with these input values and declared types."""

    def __init__(
        self,
        op: Operator,
        evaluators: Evaluators,
        values: Sequence[Any],
        dtypes: Sequence[DType | None],
        inferred: Sequence[InferredType],
    ) -> None:
        self._op, self._evaluators, self._inferred = op, evaluators, inferred
        # All get inputs that the declared types hold exactly, or a step might flip for one of them.
        self._values = list(map(float_types.widen, map(float_types.narrow, values, dtypes)))
        self._in_double = float_types.FLOAT64 in dtypes and not any(t == FLOAT32 for t in dtypes)
        floats = [dtype for dtype in dtypes if dtype is not None and is_real(dtype)]
        self._coarsest_type = max(floats, key=roundoff, default=FLOAT32)
        self._candidates: list[Candidate] = []
        self._errors: list[str] = []

    def run(self, ask_cpu: bool) -> VoteResult:
        """Asks evaluators until the first two agree or none is left, and picks the winner."""
        op, evaluators = self._op, self._evaluators
        cpu = self._ask(_CPU, evaluators.cpu, 1) if ask_cpu else None
        if op.name in KERNELS:
            # Exact integer arithmetic outweighs two evaluators that both go through floats.
            self._ask(_KERNEL, evaluators.kernel, 2 if any(map(is_float64, self._values)) else 3)
        slow = too_slow = False
        if cpu and op.name in op_groups.SLOW_IN_REFERENCE:
            slow = True
            too_slow = any(np.size(y) > _TOO_LARGE_FOR_PYTHON_LOOPS for y in cpu.outputs)
        if not self._is_unanimous() and not too_slow:
            self._ask_the_rest(cpu)
        if not self._candidates:
            error = self._errors[0] if self._errors else "no evaluator was asked"
            reason = f"nothing can evaluate {op}: {error}"
            return VoteResult(None, Reliability(unknown_because=reason))
        return self._winner(prefer_cpu=slow and not self._in_double)

    def _ask_the_rest(self, cpu: Candidate | None) -> None:
        """Asks onnx.reference and then, unless all agree, the tie-breakers."""
        evaluators, is_spec = self._evaluators, reference_is_the_spec(self._op)
        reference = self._ask(_REFERENCE, evaluators.reference, 2 if is_spec else 1)
        if self._is_unanimous():
            return
        self._ask("its function body", evaluators.function_body, 1)
        self._cross_check(reference, "another opset", evaluators.newest_opset)
        if cpu and reference and not is_spec and not self._agree(reference, cpu):
            self._disqualify_if_ignoring_a_setting(reference, cpu)
        if cpu:
            self._cross_check(cpu, "the CPU in another type", evaluators.cpu_in_another_type)

    def _ask(self, name: str, evaluate: Evaluate, weight: int) -> Candidate | None:
        """Adds an evaluator's outputs to the candidates. An evaluator that raises is skipped."""
        try:
            outputs = evaluate(self._values)
        except Exception as error:  # an evaluator may lack the operator, or be wrong to raise
            stop_if_out_of_memory(error)
            self._errors.append(" ".join(str(error).split())[-200:])
            return None
        if len(outputs) != len(self._inferred):
            return None
        self._candidates.append(Candidate(name, evaluate, outputs, weight))
        return self._candidates[-1]

    def _cross_check(self, original: Candidate | None, name: str, evaluate: Evaluate) -> None:
        """Asks the original's own code again, in another opset or type.

        That is no independent opinion. It counts only if it sides with another candidate against
        the original, which then loses weight.
        """
        again = self._ask(name, evaluate, 1)
        if again and original:
            others = [c for c in self._candidates if c is not again and c is not original]
            if self._agree(again, original) or not any(self._agree(again, c) for c in others):
                self._candidates.pop()
            else:
                original.weight -= 1

    def _disqualify_if_ignoring_a_setting(self, reference: Candidate, cpu: Candidate) -> None:
        """Takes the vote from a candidate that ignores one of the node's attributes or inputs.

        That shows when both give that candidate's outputs, once the setting is dropped.
        """
        for simpler, values in self._evaluators.with_one_setting_dropped(self._values):
            with ignoring_source_errors():  # the setting may be required
                without = _without_a_setting(reference, simpler.reference, values)
                if not self._agree(without, _without_a_setting(cpu, simpler.cpu, values)):
                    continue
                for candidate in reference, cpu:
                    if self._agree(without, candidate):
                        candidate.weight = 0
                        return

    def _is_unanimous(self) -> bool:
        """True if there are several candidates, and they agree with each other and inference."""
        candidates = self._candidates
        return len(candidates) > 1 and self._fits(candidates[0]) and len(self._groups()) == 1

    def _fits(self, candidate: Candidate) -> bool:
        """True if the candidate's outputs have the shapes that ONNX infers."""
        return all(map(InferredType.admits, self._inferred, candidate.outputs))

    def _groups(self) -> list[list[Candidate]]:
        """Groups the candidates that agree. A float64 one comes first, and stands for its group."""
        groups: list[list[Candidate]] = []
        order = {_KERNEL: 0, _REFERENCE: 1}
        for candidate in sorted(self._candidates, key=lambda c: order.get(c.name, 2)):
            for group in groups:
                if self._agree(group[0], candidate):
                    group.append(candidate)
                    break
            else:
                groups.append([candidate])
        return groups

    def _winner(self, prefer_cpu: bool) -> VoteResult:
        """Picks an evaluator from the heaviest group. After a tie, the value counts as unknown."""
        op, all_groups = self._op, self._groups()
        groups = sorted((g for g in all_groups if self._fits(g[0])), key=_weight, reverse=True)
        if not groups:
            first = all_groups[0][0]
            reason = f"ONNX's shape inference contradicts {first.name} on {op}"
            unknown = Reliability(unknown_because=reason, shape_unknown=True)
            return VoteResult(first.evaluate, unknown)
        best = groups[0]
        names = [candidate.name for candidate in best]
        evaluate = self._evaluators.cpu if prefer_cpu and _CPU in names else best[0].evaluate
        if len(groups) > 1 and _weight(groups[1]) == _weight(best):
            first, second = best[0], groups[1][0]
            reason = f"nothing decides between {first.name} and {second.name} on {op}"
            shapes_differ = _tensor_shapes(first) != _tensor_shapes(second)
            unknown = Reliability(unknown_because=reason, shape_unknown=shapes_differ)
            return VoteResult(evaluate, unknown)
        cpu_only = op.node.op_type if names == [_CPU] else None
        return VoteResult(evaluate, Reliability(cpu_only=cpu_only))

    def _agree(self, a: Candidate, b: Candidate) -> bool:
        return all(
            self._close(x, y, a, output, self._coarser_roundoff(a, b, output))
            for output, (x, y) in enumerate(zip(a.outputs, b.outputs, strict=True))
        )

    def _coarser_roundoff(self, a: Candidate, b: Candidate, output: int) -> float:
        """The roundoff of the coarsest type that either candidate computed an output in."""
        types = [self._inferred[output].dtype or FLOAT32]
        if _CPU in (a.name, b.name) and output < len(self._evaluators.cpu_dtypes):
            types = [self._evaluators.cpu_dtypes[output] or FLOAT32]
        if {a.name, b.name} - {_KERNEL, _REFERENCE, _CPU}:
            types.append(self._coarsest_type)
        return max((roundoff(dtype) for dtype in types if is_real(dtype)), default=0.0)

    def _close(self, x: Any, y: Any, candidate: Candidate, output: int, unit: float) -> bool:
        """True if rounding explains how `y` differs from `x`, which is the candidate's output."""
        if isinstance(x, list) and isinstance(y, list):
            return len(x) == len(y) and all(
                self._close(p, q, candidate, output, unit) for p, q in zip(x, y, strict=True)
            )
        if not isinstance(x, np.ndarray) or not isinstance(y, np.ndarray):
            return type(x) is type(y)
        if x.shape != y.shape:
            return False
        if x.dtype != y.dtype and "O" not in (x.dtype.kind, y.dtype.kind):
            x, y = (x, y.astype(x.dtype)) if is_float64(y) else (x.astype(y.dtype), y)
        unequal = float_types.differs(x, y)
        if not unequal.any():
            return True
        if self._op.name in op_groups.ARITHMETIC_STEPS and float_types.is_integer(x.dtype):
            # A few ties may have been rounded apart.
            steps = np.abs(x.astype(np.int64) - y.astype(np.int64))
            few = _SHARE_OF_TIES + 256 * roundoff(self._coarsest_type)
            return bool(steps.max() <= 1 and unequal.mean() < few)
        if not is_float64(x):
            return False
        error = np.abs(x - y)[unequal]
        size = (magnitude(x) + float_types.typical_size(x))[unequal]
        if (error <= _AGREEMENT_ROUNDOFFS * unit * size).all():
            return True
        with ignoring_source_errors():  # the plain bound then stands
            size = size + self._conditioning(candidate, output)[unequal]
        return bool((error <= _AGREEMENT_ROUNDOFFS * unit * size).all())

    def _conditioning(self, candidate: Candidate, output: int) -> float_types.Array:
        """How much cancellation inside the operator magnifies rounding, for each element."""
        y, rng = candidate.outputs[output], np.random.default_rng(0)
        units = np.zeros(y.shape)
        if rounding.rounds(self._op):
            units = units + rounding.error_scale(self._op, self._values, y, candidate.evaluate) / 8
        if inputs := rounding.input_errors(self._op, self._values, half=False):
            perturbed = [
                x * (1 + _PERTURBATION * rng.choice([-1, 1], x.shape)) if index in inputs else x
                for index, x in enumerate(self._values)
            ]
            sensitivity = magnitude(candidate.evaluate(perturbed)[output] - y) / _PERTURBATION
            units = units + sensitivity + float_types.typical_size(sensitivity)
        return np.asarray(units)


def reference_is_the_spec(op: Operator) -> bool:
    """True if onnx.reference computes this node by the spec's own formula."""
    # Old opsets have attributes, such as `broadcast`, that onnx.reference ignores.
    modern = op.version >= _FIRST_MODERN_OPSET
    return op.name in op_groups.FORMULA_IN_REFERENCE and (modern or not op.attributes)


def _weight(group: list[Candidate]) -> int:
    return sum(candidate.weight for candidate in group)


def _tensor_shapes(candidate: Candidate) -> list[tuple[int, ...]]:
    return [np.shape(y) for y in candidate.outputs if not isinstance(y, list)]


def _without_a_setting(candidate: Candidate, simpler: Evaluate, kept: Sequence[Any]) -> Candidate:
    """The candidate for the node with a setting dropped. `kept` has None for a dropped input."""

    # `_conditioning` must drop the setting too, or its whole effect would count as rounding.
    def evaluate(values: Sequence[Any]) -> list[Any]:
        return simpler([None if k is None else v for k, v in zip(kept, values, strict=True)])

    return replace(candidate, evaluate=evaluate, outputs=simpler(kept))
