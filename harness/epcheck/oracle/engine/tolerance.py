"""From an output's lanes to its right value and the allowed error."""

from dataclasses import replace
from typing import Any

import numpy as np

from epcheck.oracle import float_types
from epcheck.oracle.compare import as_array
from epcheck.oracle.engine.evaluations import FAILED, Evaluations, Value
from epcheck.oracle.expected import MARGIN, ExpectedOutput, classes
from epcheck.oracle.float_types import FLOAT64, Array, DType

_MOST_THAT_POOLING_ADDS = 16
_FLOAT64_NOISE = 1e-11


def wanted_of(value: Value, lanes: Evaluations) -> ExpectedOutput:
    marks, exact = value.marks, value.exact
    wild = [] if value.unordered else [value.lanes[lane] for lane in lanes.wild]
    if not marks.doubt and not all(_same_form(lane, exact) for lane in wild):
        doubt = f"the spec leaves it open: {marks.open_because}"
        return ExpectedOutput(doubt=doubt, shaky=doubt, open_because=marks.open_because)
    replicas = [value.lanes[lane] for lane in lanes.replicas]
    alike = [lane for lane in replicas if _same_form(lane, exact)]
    shaky = marks.shaky or ("rounding may change its shape" if len(alike) < len(replicas) else None)
    if not marks.doubt:
        return _settled(value, alike, wild, shaky)
    known = isinstance(exact, np.ndarray) and not marks.shape_in_doubt and not shaky
    disputed = exact is not FAILED and not marks.random and all(_same_form(w, exact) for w in wild)
    return ExpectedOutput(
        doubt=marks.doubt,
        like=float_types.narrow(exact, value.dtype) if known else None,
        bounds=value.bounds,
        random=marks.random,
        shaky=shaky if exact is not FAILED else None,
        computed=_settled(value, alike, wild, shaky) if disputed else None,
    )


def _settled(
    value: Value, replicas: list[Any], wild: list[Any], shaky: str | None
) -> ExpectedOutput:
    band, marks = _band(value.exact, replicas, wild, value.dtype), value.marks
    is_open = any(p.allowed is not None and np.isinf(p.allowed).any() for p in band.parts or [band])
    if is_open and value.limits and not value.unordered:
        band = _with_limits(band, value.limits, replicas, wild, value.exact)
    return replace(
        band,
        shaky=shaky,
        flips=marks.flips,
        open_because=(marks.open_because or "rounding decides it") if is_open else None,
        cpu_only=marks.cpu_only,
        unordered=value.unordered,
    )


def _with_limits(
    band: ExpectedOutput,
    limits: tuple[Array, Array],
    replicas: list[Array],
    wild: list[Array],
    exact: Array,
) -> ExpectedOutput:
    """An open element is still one of the options, give or take rounding."""
    low, high = limits
    if not float_types.is_wide(exact):
        return replace(band, limits=limits)
    also = np.bitwise_or.reduce([classes(lane) for lane in (exact, *replicas, *wild)])
    spread = np.max([float_types.magnitude(lane - exact) for lane in (exact, *replicas)], 0)
    rounding = MARGIN * float_types.roundoff(band.value.dtype)
    low = low - MARGIN * spread - rounding * float_types.magnitude(low)
    high = high + MARGIN * spread + rounding * float_types.magnitude(high)
    also = np.asarray(also) if also.any() else None
    return replace(band, limits=(np.asarray(low), np.asarray(high)), also=also)


def _same_form(lane: Any, exact: Any) -> bool:
    if isinstance(lane, list) and isinstance(exact, list):
        return len(lane) == len(exact) and all(map(_same_form, lane, exact))
    return lane is not FAILED and type(lane) is type(exact) and np.shape(lane) == np.shape(exact)


def _band(exact: Any, replicas: list[Any], wild: list[Any], dtype: DType | None) -> ExpectedOutput:
    if isinstance(exact, list):
        parts = tuple(
            _band(item, [lane[i] for lane in replicas], [lane[i] for lane in wild], dtype)
            for i, item in enumerate(exact)
        )
        return ExpectedOutput([part.value for part in parts], parts=parts)
    if isinstance(exact, dict):
        as_floats = [
            [float_types.widen(as_array(each)) for each in group]
            for group in ([exact], replicas, wild)
        ]
        band = _band(as_floats[0][0], as_floats[1], as_floats[2], float_types.FLOAT32)
        return replace(band, value=exact)
    replicas, wild = ([lane for lane in group if lane is not exact] for group in (replicas, wild))
    value = float_types.narrow(exact, dtype)
    if exact is None or not (replicas or wild):
        return ExpectedOutput(value)
    if float_types.is_float(exact.dtype):
        return _of_floats(exact.astype(FLOAT64), value, replicas, wild)
    allowed = np.zeros(exact.shape)
    for lane in replicas:
        if float_types.is_integer(exact.dtype):
            gap = np.maximum(np.abs(lane.astype(FLOAT64) - exact.astype(FLOAT64)), 1)
            allowed = np.maximum(allowed, np.where(lane != exact, gap, 0))
        else:
            allowed = np.where(lane != exact, np.inf, allowed)
    allowed = allowed * _margin(allowed)
    for lane in wild:
        allowed = np.where(lane != exact, np.inf, allowed)
    return ExpectedOutput(value, np.asarray(allowed))


def _of_floats(
    exact: Array, value: Array, replicas: list[Array], wild: list[Array]
) -> ExpectedOutput:
    rounded = value.astype(FLOAT64)
    finite = np.isfinite(rounded)
    spread, also = np.zeros(exact.shape), np.zeros(exact.shape, np.uint8)
    anything = np.zeros(exact.shape, bool)
    for lane in replicas:
        kinds = classes(lane.astype(value.dtype).astype(FLOAT64))
        also = also | kinds
        anything = anything | (~finite & (kinds == 0))
        spread = np.maximum(spread, float_types.magnitude(lane.astype(FLOAT64) - exact))
    whole = all(
        (float_types.magnitude(lane.astype(FLOAT64)) % 1 == 0).all() for lane in (exact, *replicas)
    )
    allowed = (_margin(spread) if whole else MARGIN) * _pooled(spread, float_types.magnitude(exact))
    allowed = np.where(finite, allowed + float_types.magnitude(rounded - exact), 0)
    for lane in map(float_types.widen, wild):
        lane = lane.astype(FLOAT64)
        # Another order of the same terms changes the last bits even here.
        near = np.abs(lane - exact) <= allowed / MARGIN + _FLOAT64_NOISE * float_types.magnitude(
            exact
        )
        anything = anything | (float_types.differs(lane, exact) & ~near)
    return ExpectedOutput(
        value, np.where(anything, np.inf, allowed), np.asarray(also) if also.any() else None
    )


def _margin(spread: Array) -> int:
    """For whole numbers. If no replica is ever more than a step off, a provider isn't either."""
    return 1 if spread.max(initial=0) <= 1 else MARGIN


def _pooled(spread: Array, size: Array) -> Array:
    """Among a million elements, all replicas of a few come close by luck. Those get the usual."""
    rounds = spread > 0
    if rounds.sum() < 4:
        return spread
    relative = spread[rounds & (size > 0)] / size[rounds & (size > 0)]
    usual = np.maximum(_low_quartile(spread[rounds]), _low_quartile(relative) * size)
    return np.asarray(np.maximum(spread, np.minimum(usual, _MOST_THAT_POOLING_ADDS * spread)))


def _low_quartile(values: Array) -> float:
    return float(np.quantile(values, 0.25, method="lower")) if values.size else 0.0
