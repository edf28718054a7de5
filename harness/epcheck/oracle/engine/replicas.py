"""One node in every lane, given the source that is right about it."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from epcheck.oracle import float_types
from epcheck.oracle.engine import exactness, rounding, rounding_classes
from epcheck.oracle.engine.evaluations import FAILED, FLUSHING_LANE, Evaluations, Value, marks_of
from epcheck.oracle.engine.evaluators import Evaluate
from epcheck.oracle.engine.operator import Operator
from epcheck.oracle.engine.source_errors import ignoring_source_errors
from epcheck.oracle.float_types import FLOAT32, Array, DType

_REACH = 8
"""How many times a replica's deviation is tried out at a step, to find all that may flip."""
_PROBES = 6
_MOSTLY = 0.95
_CODES = 256


class Replication:
    """`rows[lane]` holds that lane's outputs."""

    def __init__(
        self,
        op: Operator,
        inputs: Sequence[Value | None],
        evaluate: Evaluate,
        exact: list[Any],
        dtypes: Sequence[DType | None],
        lanes: Evaluations,
    ) -> None:
        self._op, self._inputs, self._evaluate = op, inputs, evaluate
        self._dtypes, self._lanes = dtypes, lanes
        self._jumps = (
            op.name in rounding_classes.JUMPS or op.name in rounding_classes.ROUNDING_JUMPS
        )
        self._from_data = marks_of(inputs).from_data
        self._exact_inputs = self._lane(0)
        self._known = {tuple(map(id, self._exact_inputs)): exact}
        self._fed: dict[int, list[Any]] = {}
        self.rows: list[list[Any]] = [exact] * lanes.count

    def run(self, exposed: bool) -> list[list[Any]]:
        """`exposed`: a single element of the output can show in the graph's outputs."""
        lanes, exact = self._lanes, self.rows[0]
        for lane in lanes.wild:
            self.rows[lane] = self._outputs_for(self._lane(lane))
        steady = all(map(lanes.is_steady, self._inputs))
        if steady and self._is_exact_on(self._exact_inputs, exact):
            return self.rows
        nudges = self._nudges()
        for lane in lanes.replicas:
            self._fed[lane] = self._nudged(self._lane(lane), nudges)
            self.rows[lane] = self._outputs_for(self._fed[lane])
        if self._jumps and (nudges or not steady):
            self._flip_what_may_flip(exposed)
        for index, dtype in enumerate(self._dtypes):
            if (
                dtype is not None
                and float_types.is_wide(exact[index])
                and rounding.rounds(self._op)
            ):
                self._round(index, dtype)
        return self.rows

    def _lane(self, lane: int) -> list[Any]:
        return [None if value is None else value.lanes[lane] for value in self._inputs]

    def _outputs_for(self, values: list[Any]) -> list[Any]:
        key = tuple(map(id, values))
        if key not in self._known:
            self._known[key] = self._attempt(values)
        return self._known[key]

    def _attempt(self, values: list[Any]) -> list[Any]:
        exact = self.rows[0]
        if not any(value is FAILED for value in values):
            with ignoring_source_errors():  # a flipped size or index may be invalid
                return list(map(self._shared_if_equal, exact, self._evaluate(values)))
        return [FAILED] * len(exact)

    def _shared_if_equal(self, exact: Any, other: Any) -> Any:
        """Sharing the exact lane's object spares everything downstream the work."""
        likely = isinstance(exact, np.ndarray) and (self._jumps or not float_types.is_wide(exact))
        return exact if likely and np.array_equal(exact, other) else other

    def _is_exact_on(self, values: list[Any], outputs: list[Any]) -> bool:
        """Whether no honest provider rounds here."""
        floats = [
            (y, t) for y, t in zip(outputs, self._dtypes, strict=True) if float_types.is_wide(y)
        ]
        if not floats or not rounding.rounds(self._op):
            return not rounding.input_errors(self._op, values, half=False)
        y, dtype = floats[0]
        folded = not self._from_data and all(map(operator.is_, values, self._exact_inputs))
        working = dtype if folded or dtype is None else self._lanes.working(dtype)
        return working is not None and exactness.is_exact(self._op, values, y, working, folded)

    def _nudges(self) -> dict[int, Array]:
        types = {
            index: self._lanes.working(value.dtype)
            for index, value in enumerate(self._inputs)
            if value is not None and value.dtype is not None and float_types.is_real(value.dtype)
        }
        half = any(dtype.itemsize == 2 for dtype in types.values())
        return {
            index: np.asarray(units * float_types.roundoff(types[index]))
            for index, units in rounding.input_errors(self._op, self._exact_inputs, half).items()
            if index in types
        }

    def _nudged(self, values: list[Any], nudges: dict[int, Array]) -> list[Any]:
        for index, size in nudges.items():
            if float_types.is_wide(x := values[index]):
                values[index] = np.asarray(x * (1 + size * self._lanes.noise(x.shape)))
        return values

    def _round(self, index: int, dtype: DType) -> None:
        lanes, exact = self._lanes, self.rows[0][index]
        shared = self._error(self._exact_inputs, exact, dtype)
        limit = float_types.largest(lanes.working(dtype))
        at_the_limit = float_types.magnitude(exact).max(initial=0) > limit / 2
        simple = self._is_exact_on(self._exact_inputs, self.rows[0])
        for lane in lanes.replicas:
            y = self.rows[lane][index]
            if float_types.is_wide(y) and not (simple and self._is_exact_on(self._fed[lane], [y])):
                error = shared if y.shape == exact.shape else self._error(self._fed[lane], y, dtype)
                noisy = np.asarray(y + error * self._noise(lane, y))
                if lane == FLUSHING_LANE:  # a result within its error of zero may well be zero
                    noisy = np.where(np.abs(y) < error, 0, noisy)
                if at_the_limit:  # a mask of the lowest float is no overflow
                    noisy = np.where(np.abs(y) <= limit, np.clip(noisy, -limit, limit), noisy)
                self._replace(lane, index, lanes.stored_as(lane, noisy, dtype))

    def _noise(self, lane: int, y: Array) -> Array:
        quantized = self._fed[lane][0] if self._op.name == "DequantizeLinear" else None
        if quantized is None or not float_types.is_integer(quantized.dtype):
            return self._lanes.noise(y.shape)
        # Equal codes give equal values, so their ties are real ones.
        return np.asarray(self._lanes.noise((_CODES,))[quantized.astype(np.int64) % _CODES])

    def _error(self, values: list[Any], y: Array, dtype: DType) -> Array:
        working = self._lanes.working(dtype)
        tf32 = self._lanes.precision == "tf32" and dtype == FLOAT32
        scale = rounding.error_scale(self._op, values, y, self._evaluate, tf32, working)
        assert scale is not None
        if working == FLOAT32:
            scale = scale + rounding.drift(self._op, values, y)
        # Near underflow the spacing of floats stops shrinking, and exp gives up early.
        spacing = float_types.smallest_normal(working) * (
            1 if working.itemsize > 2 else float_types.roundoff(working)
        )
        error = float_types.magnitude(scale * float_types.roundoff(working))
        error = error + (rounding.FITTED.get(self._op.name, 0) if working.itemsize < 8 else 0)
        return np.asarray(error + spacing * (error > 0))

    def _flip_what_may_flip(self, exposed: bool) -> None:
        """A few replicas may all miss a flip that is well within a provider's rounding."""
        exact = self.rows[0]
        settled = [self._settled(index) for index in range(len(exact))]
        if (
            not exposed
            and self._op.name in rounding_classes.QUANTIZERS
            and settled[0].mean() < _MOSTLY
        ):
            return  # the sums downstream already see a fair sample of flips
        for lane in self._lanes.replicas[:_PROBES]:
            for reach in _REACH, -_REACH:
                pairs = zip(self._exact_inputs, self._fed[lane], strict=True)
                probe = self._attempt([_stretched(x, fed, reach) for x, fed in pairs])
                if not all(map(_alike, probe, exact)):
                    self.rows[lane] = probe
                    break
                if self._op.name == "DynamicQuantizeLinear" and probe[2] != self.rows[lane][2]:
                    # Its values move with its zero point, so it is all of the probe or nothing.
                    if settled[2].all() and settled[0].mean() > _MOSTLY:
                        self.rows[lane], settled[2] = probe, ~settled[2]
                    continue
                for index, still in enumerate(settled):
                    flips = still & float_types.differs(probe[index], exact[index])
                    if flips.any() and _alike(self.rows[lane][index], exact[index]):
                        flipped = self._nearest_step(exact[index], probe[index])
                        self._replace(lane, index, np.where(flips, flipped, self.rows[lane][index]))
                        settled[index] = still & ~flips

    def _nearest_step(self, exact: Array, probe: Array) -> Array:
        """In a chain of quantizers, the probes' full reach would compound."""
        if self._op.name not in rounding_classes.QUANTIZERS or not float_types.is_integer(
            exact.dtype
        ):
            return probe
        return np.asarray(
            exact.astype(int) + np.sign(probe.astype(int) - exact.astype(int))
        ).astype(exact.dtype)

    def _settled(self, index: int) -> Array:
        exact = self.rows[0][index]
        still = np.ones(exact.shape, bool)
        for lane in self._lanes.replicas:
            y = self.rows[lane][index]
            if y is not exact and _alike(y, exact):
                still &= ~float_types.differs(y, exact)
        return still

    def _replace(self, lane: int, index: int, value: Array) -> None:
        self.rows[lane] = [*self.rows[lane][:index], value, *self.rows[lane][index + 1 :]]


def _stretched(exact: Any, replica: Any, reach: int) -> Any:
    if replica is exact or not float_types.is_wide(replica) or replica.shape != exact.shape:
        return replica
    deviation = replica - exact
    return np.where(np.isfinite(deviation), exact + reach * deviation, replica)


def _alike(lane: Any, exact: Any) -> bool:
    return lane is not FAILED and np.shape(lane) == np.shape(exact)
