"""Computes one node in every replica, adding the rounding errors that a provider might make.

A replica is a copy of the float64 evaluation that is perturbed at each node. The spread of the
replicas at the graph's outputs sets the tolerance. `rounding` has the size of each error.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from epcheck.oracle import float_types
from epcheck.oracle.engine import exactness, fast_convolutions, op_groups, rounding
from epcheck.oracle.engine.evaluations import (
    FAILED,
    FLUSHING_REPLICA,
    Evaluations,
    Value,
    reliability_of,
)
from epcheck.oracle.engine.evaluators import Evaluate
from epcheck.oracle.engine.operator import Operator
from epcheck.oracle.engine.source_errors import ignoring_source_errors
from epcheck.oracle.float_types import Array, DType, differs, is_float64, magnitude, roundoff
from epcheck.oracle.kernels import KERNELS

_PROBING_REPLICAS = 6
_PROBE_FACTOR = 8
"""A probe multiplies a replica's deviation by this, to find all the elements that may flip."""
_NEARLY_ALL = 0.95
_QUANTIZED_CODES = 256


class Replication:
    """One node's outputs in every evaluation, computed by the evaluator that won the vote."""

    def __init__(
        self,
        op: Operator,
        inputs: Sequence[Value | None],
        evaluate: Evaluate,
        exact: list[Any],
        output_types: Sequence[DType | None],
        evaluations: Evaluations,
    ) -> None:
        self._op, self._inputs, self._evaluate = op, inputs, evaluate
        self._output_types, self._evaluations = output_types, evaluations
        self._piecewise = op.name in op_groups.PIECEWISE or op.name in op_groups.ARITHMETIC_STEPS
        self._from_data = reliability_of(inputs).from_data
        self._exact_inputs, self._exact = self._inputs_of(0), exact
        self._cache = {tuple(map(id, self._exact_inputs)): exact}
        self._replica_inputs: dict[int, list[Any]] = {}
        self._results = [exact] * evaluations.count

    def run(self, exposed: bool) -> list[list[Any]]:
        """Returns each evaluation's list of outputs.

        `exposed` says that a single element of the output can show in the graph's outputs.
        """
        evaluations, results = self._evaluations, self._results
        for index in evaluations.alternatives:
            results[index] = self._cached_outputs(self._inputs_of(index))
        unrounded = all(map(evaluations.is_unrounded, self._inputs))
        is_exact = unrounded and self._is_exact_on(self._exact_inputs, self._exact)
        if is_exact or not evaluations.replicas:
            return results
        input_errors = self._input_errors()
        for replica in evaluations.replicas:
            self._replica_inputs[replica] = self._perturbed(self._inputs_of(replica), input_errors)
        self._evaluate_together(list(self._replica_inputs.values()))
        for replica, inputs in self._replica_inputs.items():
            results[replica] = self._cached_outputs(inputs)
        self._cache.clear()  # so that each output is freed once it has been replaced
        if self._piecewise and (input_errors or not unrounded) and not self._flips_are_noise():
            self._add_possible_flips(exposed)
        if rounding.rounds(self._op):
            own_errors = self._errors_by_the_kernel()
            for output, dtype in enumerate(self._output_types):
                if dtype is not None and is_float64(self._exact[output]):
                    self._add_rounding(output, dtype, own_errors[output])
        return results

    def taps(self) -> Callable[[], Array | None] | None:
        """The first output's `Value.taps`."""
        if not self._is_fast_convolution():
            return None
        arguments = self._op, self._exact_inputs, self._evaluate
        return functools.partial(fast_convolutions.tap_terms, *arguments)

    def _perturbed(self, inputs: list[Any], errors: dict[int, Array]) -> list[Any]:
        for index, error in errors.items():
            if is_float64(x := inputs[index]):
                inputs[index] = np.asarray(x * (1 + error * self._evaluations.noise(x.shape)))
        return inputs

    def _evaluate_together(self, input_lists: list[list[Any]]) -> None:
        """Fills the cache from one product, for the replicas that have the exact weights.

        For a few rows, reading the weights takes longer than the arithmetic.
        """
        if self._op.name not in op_groups.PROJECTIONS:
            return
        x, *weights = self._exact_inputs
        if not (is_float64(x) and x.ndim > 1 and x.size < np.size(weights[0])):
            return
        if self._op.name == "MatMul" and weights[0].ndim != 2:
            return
        alike = [
            inputs
            for inputs in input_lists
            if inputs[0] is not x
            and _same_shape(inputs[0], x)
            and all(map(operator.is_, inputs[1:], weights))
        ]
        if len(alike) > 1:
            rows = np.concatenate([inputs[0].reshape(-1, x.shape[-1]) for inputs in alike])
            with ignoring_source_errors():
                products = self._evaluate([rows, *weights])[0].reshape(-1, *self._exact[0].shape)
                for inputs, y in zip(alike, products, strict=True):
                    self._cache[tuple(map(id, inputs))] = [y]

    def _flips_are_noise(self) -> bool:
        """True if the node flips many elements by a little, so each replica has a fair sample."""
        small_steps = self._op.name in op_groups.QUANTIZERS or self._op.name in op_groups.KINKS
        return small_steps and reliability_of(self._inputs).noisy

    def _errors_by_the_kernel(self) -> list[Array | None]:
        """Each output's error by the rounding model of the operator's kernel, if it has one."""
        op, float_outputs = self._op, list(filter(float_types.is_real, self._output_types))
        errors = KERNELS[op.name].errors if rounding.has_own_errors(op) else None
        if errors and float_outputs and float_outputs[0] is not None:
            roundoffs = self._evaluations.roundoffs(float_outputs[0])
            with ignoring_source_errors():  # the general model then applies
                outputs = op.by_position(self._exact)
                return op.without_omitted(errors(op, self._exact_inputs, outputs, roundoffs))
        return [None] * len(self._exact)

    def _inputs_of(self, evaluation: int) -> list[Any]:
        return [None if value is None else value.variants[evaluation] for value in self._inputs]

    def _cached_outputs(self, inputs: list[Any]) -> list[Any]:
        """The node's outputs. Evaluations that have the same input objects share them."""
        key = tuple(map(id, inputs))
        if key not in self._cache:
            self._cache[key] = self._outputs(inputs)
        return self._cache[key]

    def _outputs(self, inputs: list[Any]) -> list[Any]:
        """The node's outputs, which are FAILED if it can't be evaluated on these inputs."""
        if not any(value is FAILED for value in inputs):
            with ignoring_source_errors():  # a flipped size or index may be invalid
                return list(map(self._share_if_equal, self._exact, self._evaluate(inputs)))
        return [FAILED] * len(self._exact)

    def _share_if_equal(self, exact: Any, other: Any) -> Any:
        """Returns the exact object in place of an equal one, which saves later nodes the work."""
        likely = isinstance(exact, np.ndarray) and (self._piecewise or not is_float64(exact))
        return exact if likely and np.array_equal(exact, other) else other

    def _is_exact_on(self, inputs: list[Any], outputs: list[Any]) -> bool:
        """True if no correct provider rounds, when the node has these inputs and outputs."""
        floats = [(y, t) for y, t in zip(outputs, self._output_types, strict=True) if is_float64(y)]
        if not floats or not rounding.rounds(self._op):
            return not rounding.input_errors(self._op, inputs, half=False)
        y, dtype = floats[0]
        if dtype is None:
            return False
        on_host = not self._from_data and all(map(operator.is_, inputs, self._exact_inputs))
        working = dtype if on_host else self._evaluations.working_type(dtype)
        return exactness.is_exact(self._op, inputs, y, working, on_host)

    def _input_errors(self) -> dict[int, Array]:
        """The relative error to give each input that is perturbed, by the input's index."""
        types = {
            index: self._evaluations.arithmetic_type(value.dtype)
            for index, value in enumerate(self._inputs)
            if value is not None and value.dtype is not None and float_types.is_real(value.dtype)
        }
        half = any(dtype.itemsize == 2 for dtype in types.values())
        return {
            index: np.asarray(units * roundoff(types[index]))
            for index, units in rounding.input_errors(self._op, self._exact_inputs, half).items()
            if index in types
        }

    def _add_rounding(self, output: int, dtype: DType, own_error: Array | None) -> None:
        """Adds the operator's own error to one output in each replica, with random signs."""
        evaluations, exact = self._evaluations, self._exact[output]
        if own_error is None:
            usual_error = self._output_error(self._exact_inputs, exact, dtype)
        else:
            usual_error = _with_underflow(magnitude(own_error), evaluations.working_type(dtype))
        working = evaluations.working_type(dtype)
        if evaluations.arithmetic_type(dtype) != working:
            usual_error = _with_underflow(
                usual_error + roundoff(working) * magnitude(exact), working
            )
        roundoffs = evaluations.roundoffs(dtype)
        is_fast = self._is_fast_convolution()
        if is_fast:
            usual_error = usual_error + fast_convolutions.error(
                self._op, self._exact_inputs, exact, roundoffs.factors
            )
        truncates = roundoffs.truncation and output == 0 and rounding.may_truncate(self._op)
        limit = float_types.largest_finite(working)
        near_limit = magnitude(exact).max(initial=0) > limit / 2
        may_be_exact = self._is_exact_on(self._exact_inputs, self._exact)
        for replica in evaluations.replicas:
            inputs, y = self._replica_inputs[replica], self._results[replica][output]
            if not is_float64(y) or (may_be_exact and self._is_exact_on(inputs, [y])):
                continue
            error = usual_error if y.shape == exact.shape else self._output_error(inputs, y, dtype)
            noisy = np.asarray(error * self._noise(inputs, y))
            noisy += y
            if truncates and replica % 2 == 0:  # unlike noise, a bias adds up from node to node
                noisy *= 1 - roundoffs.truncation
            if replica == FLUSHING_REPLICA:  # a result within its error of zero may well be zero
                noisy = np.where(np.abs(y) < error, 0, noisy)
            if near_limit:  # a mask that holds the lowest float must not overflow
                noisy = np.where(np.abs(y) <= limit, np.clip(noisy, -limit, limit), noisy)
            self._set(replica, output, evaluations.as_stored(replica, noisy, dtype))
        if is_fast:
            self._spread_non_finite()

    def _is_fast_convolution(self) -> bool:
        """True if the replicas imitate Winograd's algorithm and FFTs at this node."""
        if not self._evaluations.may_be_fast_convolution(self._op.name, self._output_types[0]):
            return False
        return fast_convolutions.applies(self._op, self._exact_inputs, self._exact[0])

    def _spread_non_finite(self) -> None:
        """Gives three replicas NaN and the infinities, wherever a transform may carry them."""
        exact = self._exact[0]
        reached = fast_convolutions.reached_by_non_finite(self._op, self._exact_inputs, exact)
        if not reached.any():
            return
        for replica, value in enumerate((np.nan, np.inf, -np.inf), self._evaluations.replicas[0]):
            if _same_shape(y := self._results[replica][0], exact):
                self._set(replica, 0, np.where(reached, value, y))

    def _noise(self, inputs: list[Any], y: Array) -> Array:
        """The random factor of each element's error."""
        dequantizes = self._op.name in rounding.DEQUANTIZERS
        if not dequantizes or not float_types.is_integer(inputs[0].dtype):
            return self._evaluations.noise(y.shape)
        # Equal codes get equal noise, because their ties are real ones.
        by_code = self._evaluations.noise((_QUANTIZED_CODES,))
        return np.asarray(by_code.take(inputs[0].astype(np.uint8)))

    def _output_error(self, inputs: list[Any], y: Array, dtype: DType) -> Array:
        """The absolute error that the operator may make in each element of `y`."""
        op, working = self._op, self._evaluations.arithmetic_type(dtype)
        roundoffs = self._evaluations.roundoffs(dtype)
        scale = rounding.error_scale(op, inputs, y, self._evaluate, roundoffs, working)
        if working == float_types.FLOAT32:
            scale = scale + rounding.drift(op, inputs, y)
        error = magnitude(scale * roundoff(working))
        if self._evaluations.fast_algorithms:
            error = error + rounding.error_on_a_gpu(op, inputs, y, self._evaluate, roundoffs)
        if working.itemsize < 8:
            error = error + rounding.POLYNOMIAL_ERRORS.get(op.name, 0)
        return _with_underflow(error, working)

    def _add_possible_flips(self, exposed: bool) -> None:
        """Makes some replica flip each element that is close enough to a step.

        A few replicas may all miss a flip that is well within a provider's rounding. So the node
        is probed with their deviations magnified, in both directions.
        """
        unflipped = [self._unflipped(output) for output in range(len(self._exact))]
        quantizes = self._op.name in op_groups.QUANTIZERS
        if quantizes and not exposed and unflipped[0].mean() < _NEARLY_ALL:
            return  # the sums downstream already see a fair sample of flips
        for replica in self._evaluations.replicas[:_PROBING_REPLICAS]:
            for factor in _PROBE_FACTOR, -_PROBE_FACTOR:
                pairs = zip(self._exact_inputs, self._replica_inputs[replica], strict=True)
                probe = self._outputs([_magnify(exact, x, factor) for exact, x in pairs])
                if not all(map(_same_shape, probe, self._exact)):
                    self._results[replica] = probe
                    break
                dynamic = self._op.name == "DynamicQuantizeLinear"
                if not (dynamic and probe[2] != self._results[replica][2]):
                    self._copy_flips(replica, probe, unflipped)
                elif unflipped[2].all() and unflipped[0].mean() > _NEARLY_ALL:
                    # The values move with the zero point, so all of the probe is taken or none.
                    self._results[replica], unflipped[2] = probe, ~unflipped[2]

    def _copy_flips(self, replica: int, probe: list[Any], unflipped: list[Array]) -> None:
        """Gives a replica the probe's flips that no replica has yet, and updates `unflipped`."""
        for output, exact in enumerate(self._exact):
            current, flipped = self._results[replica][output], probe[output]
            flips = unflipped[output] & differs(flipped, exact)
            if not (flips.any() and _same_shape(current, exact)):
                continue
            if self._op.name in op_groups.QUANTIZERS and float_types.is_integer(exact.dtype):
                # Only one step is taken, as magnified ones would compound in a chain of quantizers.
                step = np.sign(flipped.astype(int) - exact.astype(int))
                flipped = np.asarray(exact.astype(int) + step).astype(exact.dtype)
            self._set(replica, output, np.where(flips, flipped, current))
            unflipped[output] = unflipped[output] & ~flips

    def _unflipped(self, output: int) -> Array:
        """The mask of an output's elements that have their exact value in every replica."""
        exact = self._exact[output]
        mask = np.ones(exact.shape, bool)
        for replica in self._evaluations.replicas:
            y = self._results[replica][output]
            if y is not exact and _same_shape(y, exact):
                mask &= ~differs(y, exact)
        return mask

    def _set(self, replica: int, output: int, value: Array) -> None:
        """Replaces one output in a copy of the replica's list, which others may share."""
        self._results[replica] = list(self._results[replica])
        self._results[replica][output] = value


def _with_underflow(error: Array, working: DType) -> Array:
    """Adds the error near underflow, where floats are evenly spaced and exp gives up early."""
    spacing = float_types.smallest_normal(working)
    if working.itemsize <= 2:
        spacing *= roundoff(working)
    return np.asarray(error + spacing * (error > 0))


def _magnify(exact: Any, variant: Any, factor: int) -> Any:
    """Multiplies the variant's deviation from the exact value by `factor`."""
    if variant is exact or not is_float64(variant) or variant.shape != exact.shape:
        return variant
    deviation = variant - exact
    return np.where(np.isfinite(deviation), exact + factor * deviation, variant)


def _same_shape(variant: Any, exact: Any) -> bool:
    return variant is not FAILED and np.shape(variant) == np.shape(exact)
