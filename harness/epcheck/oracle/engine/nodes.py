"""Evaluates one node that has no subgraphs, from its input values to its output values.

A vote picks the evaluator that is right about the node. That evaluator then computes the exact
outputs, the replicas that imitate rounding, and the alternatives that the spec also allows.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from epcheck.oracle.compare import is_unmasked
from epcheck.oracle.engine import alternatives, exactness, op_groups
from epcheck.oracle.engine.equal_nodes import EqualNodes
from epcheck.oracle.engine.evaluations import (
    CAST_SKIPPING_REPLICA,
    FAILED,
    Evaluations,
    Reliability,
    Value,
    reliability_of,
)
from epcheck.oracle.engine.evaluators import Evaluate, Evaluators
from epcheck.oracle.engine.operator import InferredType, Operator
from epcheck.oracle.engine.overflow import add_body_overflows
from epcheck.oracle.engine.replicas import Replication
from epcheck.oracle.engine.source_errors import ignoring_source_errors, stop_if_out_of_memory
from epcheck.oracle.engine.unspecified import NodeContext
from epcheck.oracle.engine.voting import Vote, VoteResult, reference_is_the_spec
from epcheck.oracle.float_types import (
    FLOAT64,
    Array,
    DType,
    dtype_of,
    is_float64,
    is_real,
    magnitude,
    narrow,
)
from epcheck.oracle.kernels import KERNELS

Inputs = Sequence[Value | None]

_MAX_SHAPE_LENGTH = 8
_NOISE_SAMPLE = 4099
_MIN_NOISE = 2.0**-11
"""The relative error from which a value is noisy: that of one rounding to float16."""


class NodeEvaluator:
    """Evaluates one node, on each run and each trip of a loop.

    `exposed` says that a single element of the node's output can show in the graph's outputs.
    """

    def __init__(
        self,
        op: Operator,
        ask_cpu: bool,
        model_outputs: frozenset[str],
        exposed: bool,
        equal_nodes: EqualNodes,
    ) -> None:
        self._op, self._ask_cpu, self._model_outputs = op, ask_cpu, model_outputs
        self._exposed, self._equal_nodes = exposed, equal_nodes

    def run(self, inputs: Inputs, evaluations: Evaluations) -> list[Value]:
        """Returns the node's outputs, which are unknown if nothing can compute them."""
        if self._op.node.op_type == "CastLike" and inputs[1] and inputs[1].dtype is not None:
            self._op = _as_cast(self._op, inputs[1].dtype)
        op, inputs = self._op, inputs[: len(self._op.inputs)]
        reliability = _inherited(op, inputs)
        values = [None if value is None else value.exact for value in inputs]
        if any(x is FAILED for x in values) or (reliability.random and reliability.shape_unknown):
            return [evaluations.unknown(reliability)] * len(op.outputs)

        dtypes = [None if value is None else value.dtype for value in inputs]
        evaluators = self._equal_nodes.evaluators(op, dtypes)
        inferred = self._inferred_types(values, dtypes)
        vote, exact = self._choose(evaluators, values, dtypes, inferred, reliability.random)
        reliability |= vote.reliability
        if vote.evaluate is None:
            return [evaluations.unknown(reliability)] * len(op.outputs)
        types = _output_types(exact, inferred, [*dtypes, *evaluators.cpu_dtypes])
        evaluate, exact = _with_output_types(vote.evaluate, types), _convert(exact, types)
        evaluations.check_size(exact)
        if reliability.random:
            return [
                Value([y] * evaluations.count, dtype, reliability, _random_bounds(op))
                for y, dtype in zip(exact, types, strict=True)
            ]
        if op.name == "Constant":
            return [evaluations.new_value(narrow(exact[0], types[0]), reliability)]

        on_host = not reliability.from_data and all(map(_could_be_a_shape, values))
        if on_host:  # shape arithmetic is done on the host, at full precision
            inputs = [None if x is None else evaluations.at_full_precision(x) for x in inputs]
        replication = Replication(op, inputs, evaluate, exact, types, evaluations)
        results = replication.run(self._exposed)
        if evaluations.replicas:
            if op.name == "Cast":
                self._vary_float_cast(results, inputs[0], types[0], evaluations)
            add_body_overflows(op, values, dtypes, results, evaluations)
        if evaluations.deep and reliability.from_data and is_float64(exact[0]):
            reliability = replace(reliability, noisy=_is_noisy(exact[0], results, evaluations))
        reliability |= Reliability(
            may_flip=_has_flipped(op, results, types[0]),
            unstable_because=_why_unstable(op, values),
        )
        working = None if types[0] is None else evaluations.working_type(types[0])
        node = NodeContext(op, values, exact, evaluate, evaluations.rng, working)
        outputs = self._with_alternatives(results, types, reliability, node, evaluations)
        outputs[0] = replace(outputs[0], taps=replication.taps())
        return list(map(evaluations.at_target_precision, outputs)) if on_host else outputs

    def _inferred_types(self, values: list[Any], dtypes: list[DType | None]) -> list[InferredType]:
        """The outputs' types as the operator's kernel declares them, or as ONNX infers them."""
        op = self._op
        if op.name in KERNELS and (output_types := KERNELS[op.name].output_types):
            return list(map(InferredType, op.without_omitted(output_types(op, dtypes))))
        return self._equal_nodes.infer(op, values, dtypes)

    def _choose(
        self,
        evaluators: Evaluators,
        values: list[Any],
        dtypes: list[DType | None],
        inferred: list[InferredType],
        random: bool,
    ) -> tuple[VoteResult, list[Any]]:
        """Picks the evaluator to use, by a vote if need be, and returns it with its outputs."""
        op = self._op
        if op.name in op_groups.ONE_NUMPY_CALL and reference_is_the_spec(op):
            with ignoring_source_errors():  # the vote then decides
                outputs = evaluators.reference(values)
                if all(map(InferredType.admits, inferred, outputs)):
                    return VoteResult(evaluators.reference), outputs
        op.decided_by_kernel = False
        if op.name in KERNELS and KERNELS[op.name].decides(op):
            with ignoring_source_errors():
                outputs = evaluators.kernel(values)
                op.decided_by_kernel = True
                return VoteResult(evaluators.kernel), outputs
        if random:  # only the shape matters, so the quickest evaluator will do
            if self._ask_cpu:
                with ignoring_source_errors():
                    return VoteResult(evaluators.cpu), evaluators.cpu(values)
            with ignoring_source_errors():
                return VoteResult(evaluators.reference), evaluators.reference(values)
        # An integer division by zero may kill the CPU provider's process.
        fatal = op.name in ("Div", "Mod") and not is_float64(values[1]) and not np.all(values[1])
        vote = Vote(op, evaluators, values, dtypes, inferred).run(self._ask_cpu and not fatal)
        try:
            return vote, vote.evaluate(values) if vote.evaluate else []
        except Exception as error:
            stop_if_out_of_memory(error)
            reason = f"{op} fails on unrounded inputs: {error}"
            return VoteResult(None, Reliability(unknown_because=reason)), []

    def _vary_float_cast(
        self,
        results: list[list[Any]],
        source: Value | None,
        dtype: DType | None,
        evaluations: Evaluations,
    ) -> None:
        """Lets replicas cast to the target's 16 bits for float32, and one skip an inner cast."""
        if source is None or dtype is None or not is_real(dtype):
            return
        if evaluations.working_type(dtype) != dtype and source.reliability.from_data:
            for replica in evaluations.replicas:
                if (y := results[replica][0]) is not FAILED:
                    results[replica] = [evaluations.as_stored(replica, y, dtype)]
        if is_real(source.dtype) and self._op.outputs[0] not in self._model_outputs:
            results[CAST_SKIPPING_REPLICA] = [source.variants[CAST_SKIPPING_REPLICA]]

    def _with_alternatives(
        self,
        results: list[list[Any]],
        types: list[DType | None],
        reliability: Reliability,
        node: NodeContext,
        evaluations: Evaluations,
    ) -> list[Value]:
        """Adds the node's other right results, and makes a `Value` of each output."""
        alternative = alternatives.apply_alternative(results, node, evaluations)
        opened = reliability
        if alternative:
            opened |= Reliability(open_because=alternative.reason, padded=alternative.padding)
        values = []
        for index, (name, dtype) in enumerate(zip(self._op.outputs, types, strict=True)):
            limits = None
            # A choice that was open upstream may put an element anywhere.
            if alternative and not reliability.open_because:
                limits = alternatives.limits_of(alternative, node, index)
            variants = [outputs[index] for outputs in results]
            values.append(Value(variants, dtype, opened, None, self._unordered(name), limits))
        return values

    def _unordered(self, name: str) -> tuple[int, str] | None:
        """For an output of an unsorted TopK: its axis, and the output to sort it by."""
        op = self._op
        if op.name != "TopK" or op.attributes.get("sorted", 1):
            return None
        key = op.outputs[-1] if op.outputs[-1] in self._model_outputs else name
        return op.attributes.get("axis", -1), key


def _inherited(op: Operator, inputs: Inputs) -> Reliability:
    """The reliability of a node's outputs, as far as its inputs and its randomness decide it."""
    inherited = reliability_of(inputs)
    present = [value for value in inputs if value is not None]
    if op.name in ("Shape", "Size", "EyeLike") and not inherited.shape_unknown:
        return Reliability(
            unstable_because=inherited.unstable_because, open_because=inherited.open_because
        )
    if op.name == "Mul" and inherited.random and not inherited.shape_unknown:
        for value in present:  # noise that is scaled by zero is gone
            if not value.reliability.unknown_because and not np.any(value.exact):
                return value.reliability
    shaping = []
    if op.name in op_groups.SHAPED_BY_ALL_INPUTS:
        shaping = present
    elif op.name in op_groups.SHAPED_BY_LATER_INPUTS or op.name.startswith("Reduce"):
        shaping = present[1:]
    if any(value.reliability.unknown_because for value in shaping):
        inherited |= Reliability(shape_unknown=True)
    if _is_random(op, inputs):
        reason = f"the model is random: {op} has no right value"
        return Reliability(unknown_because=reason, random=True) | inherited
    return inherited


def _why_unstable(op: Operator, values: Sequence[Any]) -> str | None:
    """Why a mismatch in this node's output would prove nothing, if that is so."""
    if op.name == "Cast" and op.attributes["to"] == onnx.TensorProto.STRING:
        return "the spec doesn't say how a number is written as a string"
    if exactness.size_depends_on_rounding(op, values):
        return f"rounding decides the size that {op} gives"
    return None


def _has_flipped(op: Operator, results: list[list[Any]], dtype: DType | None) -> bool:
    """True for a discontinuous operator whose outputs differ between the evaluations."""
    if op.name not in op_groups.DISCONTINUOUS or (op.name == "Cast" and is_real(dtype)):
        return False
    return any(list(map(id, outputs)) != list(map(id, results[0])) for outputs in results)


def _is_noisy(exact: Array, results: list[list[Any]], evaluations: Evaluations) -> bool:
    """True if a replica of the node's first output is far from the exact one."""
    stride = 1 + exact.size // _NOISE_SAMPLE
    outputs = (results[index][0] for index in (0, *evaluations.replicas))
    alike = (y for y in outputs if is_float64(y) and y.shape == exact.shape)
    samples = np.array([y.ravel()[::stride] for y in alike])
    samples = samples.compress(is_unmasked(samples[0]), 1)
    limit = _MIN_NOISE * np.linalg.norm(magnitude(samples[0]))
    return any(np.linalg.norm(error) > limit for error in magnitude(samples[1:] - samples[0]))


def _could_be_a_shape(value: Any) -> bool:
    return value is None or (isinstance(value, np.ndarray) and value.size <= _MAX_SHAPE_LENGTH)


def _is_random(op: Operator, inputs: Inputs) -> bool:
    if op.name != "Dropout":
        return op.name in op_groups.RANDOM
    ratio, training = (*inputs[1:], None, None)[:2]
    return bool(training and np.any(training.exact) and (ratio is None or np.any(ratio.exact)))


def _random_bounds(op: Operator) -> tuple[float, float] | None:
    if op.name.startswith("RandomUniform") or op.name == "Bernoulli":
        return op.attributes.get("low", 0.0), op.attributes.get("high", 1.0)
    return None


def _as_cast(op: Operator, dtype: DType) -> Operator:
    """Rewrites CastLike as Cast, since its second input no longer shows its type in float64."""
    to = onnx.helper.np_dtype_to_tensor_dtype(dtype)
    node = onnx.helper.make_node("Cast", op.node.input[:1], op.node.output, op.node.name, to=to)
    node.attribute.extend(op.node.attribute)
    return Operator(node, op.opsets)


def _output_types(
    exact: list[Any], inferred: list[InferredType], hints: list[DType | None]
) -> list[DType | None]:
    """Each output's declared type. A float that inference misses is typed from `hints`."""
    floats = list(filter(is_real, hints))
    return [
        known.dtype or (floats[0] if floats and is_real(computed) else computed)
        for known, computed in zip(inferred, map(dtype_of, exact), strict=True)
    ]


def _convert(outputs: list[Any], types: list[DType | None]) -> list[Any]:
    """Gives outputs their declared types, or float64 for floats. onnx.reference often doesn't."""
    return [
        y.astype(FLOAT64 if is_real(dtype) else dtype, copy=False)
        if isinstance(y, np.ndarray) and dtype is not None
        else y
        for y, dtype in zip(outputs, types, strict=True)
    ]


def _with_output_types(evaluate: Evaluate, types: list[DType | None]) -> Evaluate:
    """Wraps an evaluator so that its outputs go through `_convert`."""

    def evaluate_and_convert(values: Sequence[Any]) -> list[Any]:
        outputs = evaluate(values)
        # To find overflow, `unspecified` runs integer operators on floats, and needs floats back.
        pairs = zip(outputs, types, strict=True)
        if any(is_float64(y) and not is_real(t) for y, t in pairs) and is_float64(values[0]):
            return outputs
        return _convert(outputs, types)

    return evaluate_and_convert
