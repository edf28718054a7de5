"""Turns an evaluated output into its expected value and each element's tolerance.

The output comes as several variants. The exact one is the expected value. The *replicas* have been
perturbed by rounding, and their spread sets the tolerance. The *alternatives* made other choices
that the spec allows, and an element that they change gets an infinite tolerance.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from epcheck.oracle import float_types, systematic
from epcheck.oracle.compare import as_array
from epcheck.oracle.engine.distances import with_distance
from epcheck.oracle.engine.evaluations import FAILED, Evaluations, Value
from epcheck.oracle.expected import ExpectedOutput, non_finite_flags
from epcheck.oracle.float_types import FLOAT64, Array, DType, magnitude, widen

_MARGIN = 4
"""An element may err by this many times the most that any replica did."""
_LARGEST_RAISE = 16
"""The largest factor by which an element's spread is raised towards the tensor's usual one."""
_FLOAT64_NOISE = 1e-11
_FIRST_ELEMENTS = 64
_SAMPLE_SIZE = 16381


def expected_output(value: Value, evaluations: Evaluations) -> ExpectedOutput:
    """The expectation for one output of the graph, or the reason why its value is unknown."""
    reliability, exact = value.reliability, value.exact
    alternatives = [] if value.unordered else [value.variants[i] for i in evaluations.alternatives]
    shape_is_specified = all(_same_structure(variant, exact) for variant in alternatives)
    if not reliability.unknown_because and not shape_is_specified:
        reason = f"the spec leaves it open: {reliability.open_because}"
        return ExpectedOutput(doubt=reason, shaky=reason, open_because=reliability.open_because)
    replicas = [value.variants[i] for i in evaluations.replicas]
    replicas = [variant for variant in replicas if _same_structure(variant, exact)]
    unstable = reliability.unstable_because
    if not unstable and len(replicas) < len(evaluations.replicas):
        unstable = "rounding may change its shape"
    if not reliability.unknown_because:
        return _known_output(value, replicas, alternatives, unstable)
    has_shape = isinstance(exact, np.ndarray) and not reliability.shape_unknown and not unstable
    has_guess = exact is not FAILED and not reliability.random and shape_is_specified
    return ExpectedOutput(
        doubt=reliability.unknown_because,
        like=float_types.narrow(exact, value.dtype) if has_shape else None,
        bounds=value.bounds,
        random=reliability.random,
        shaky=unstable if exact is not FAILED else None,
        computed=_known_output(value, replicas, alternatives, unstable) if has_guess else None,
    )


def with_fast(expected: ExpectedOutput, value: Value, evaluations: Evaluations) -> ExpectedOutput:
    """Adds the wider expectation from `value`, whose `evaluations` imitate fast convolutions."""
    fast = expected_output(value, evaluations)
    if expected.doubt or fast.doubt:
        return expected
    exact = value.exact
    if fast.allowed is not None and float_types.is_float64(exact) and exact.size:
        replicas = [value.variants[i] for i in evaluations.replicas]
        if errors := [replica - exact for replica in replicas if _same_structure(replica, exact)]:
            fast = replace(fast, taps=value.taps() if value.taps else None)
            fast = replace(fast, slope_noise=systematic.slope_noise(fast, errors))
    return replace(expected, fast=fast)


def _known_output(
    value: Value, replicas: list[Any], alternatives: list[Any], unstable_because: str | None
) -> ExpectedOutput:
    """The expectation for an output whose exact variant is taken to be right."""
    expected = _with_tolerance(value.exact, replicas, alternatives, value.dtype)
    tolerances = [part.allowed for part in expected.parts or [expected]]
    is_open = any(allowed is not None and np.isinf(allowed).any() for allowed in tolerances)
    if is_open and value.limits and not value.unordered:
        expected = _with_limits(expected, value.limits, value.exact, replicas, alternatives)
    reliability = value.reliability
    if reliability.noisy:
        expected = with_distance(expected, value.exact, replicas)
    return replace(
        expected,
        noisy=reliability.noisy,
        shaky=unstable_because,
        flips=reliability.may_flip,
        open_because=(reliability.open_because or "rounding decides it") if is_open else None,
        padded=is_open and reliability.padded,
        cpu_only=reliability.cpu_only,
        unordered=value.unordered,
    )


def _with_limits(
    expected: ExpectedOutput,
    limits: tuple[Array, Array],
    exact: Array,
    replicas: list[Array],
    alternatives: list[Array],
) -> ExpectedOutput:
    """Confines the open elements to the range of their options, widened for rounding."""
    if not float_types.is_float64(exact):
        return replace(expected, limits=limits)
    low, high = limits
    flags = np.bitwise_or.reduce([non_finite_flags(x) for x in (exact, *replicas, *alternatives)])
    spread = np.max([magnitude(x - exact) for x in (exact, *replicas)], 0)
    rounding = _MARGIN * float_types.roundoff(expected.value.dtype)
    low = np.asarray(low - _MARGIN * spread - rounding * magnitude(low))
    high = np.asarray(high + _MARGIN * spread + rounding * magnitude(high))
    return replace(expected, limits=(low, high), also=np.asarray(flags) if flags.any() else None)


def _same_structure(variant: Any, exact: Any) -> bool:
    """True if the variant is the same kind of value as the exact one, with the same shape."""
    if isinstance(variant, list) and isinstance(exact, list):
        return len(variant) == len(exact) and all(map(_same_structure, variant, exact))
    same_kind = variant is not FAILED and type(variant) is type(exact)
    return same_kind and np.shape(variant) == np.shape(exact)


def _with_tolerance(
    exact: Any, replicas: list[Any], alternatives: list[Any], dtype: DType | None
) -> ExpectedOutput:
    """The value in its declared type, with its tolerance, for any kind of output."""
    if isinstance(exact, list):
        parts = tuple(
            _with_tolerance(item, [x[i] for x in replicas], [x[i] for x in alternatives], dtype)
            for i, item in enumerate(exact)
        )
        return ExpectedOutput([part.value for part in parts], parts=parts)
    if isinstance(exact, dict):
        replicas = [widen(as_array(x)) for x in replicas]
        alternatives = [widen(as_array(x)) for x in alternatives]
        array = widen(as_array(exact))
        expected = _with_tolerance(array, replicas, alternatives, float_types.FLOAT32)
        return replace(expected, value=exact)
    replicas = [x for x in replicas if x is not exact]
    alternatives = [x for x in alternatives if x is not exact]
    value = float_types.narrow(exact, dtype)
    if exact is None or not (replicas or alternatives):
        return ExpectedOutput(value)
    if float_types.is_float(exact.dtype):
        return _with_float_tolerance(
            exact.astype(FLOAT64, copy=False), value, replicas, alternatives
        )
    allowed = np.zeros(exact.shape)
    for replica in replicas:
        if float_types.is_integer(exact.dtype):
            gap = np.maximum(np.abs(replica.astype(FLOAT64) - exact.astype(FLOAT64)), 1)
            allowed = np.maximum(allowed, np.where(replica != exact, gap, 0))
        else:
            allowed = np.where(replica != exact, np.inf, allowed)
    allowed = allowed * _margin_for_integers(allowed)
    for alternative in alternatives:
        allowed = np.where(alternative != exact, np.inf, allowed)
    return ExpectedOutput(value, np.asarray(allowed))


def _with_float_tolerance(
    exact: Array, value: Array, replicas: list[Array], alternatives: list[Array]
) -> ExpectedOutput:
    """The expectation for a float tensor. `value` is `exact` in the output's declared type."""
    rounded = value.astype(FLOAT64)
    finite = np.isfinite(rounded)
    spread, reachable = np.zeros(exact.shape), np.zeros(exact.shape, np.uint8)
    is_open = np.zeros(exact.shape, bool)
    for replica in replicas:
        stored = replica.astype(value.dtype)
        if not (finite.all() and np.isfinite(stored).all()):
            flags = non_finite_flags(stored.astype(FLOAT64))
            reachable = reachable | flags
            is_open = is_open | (~finite & (flags == 0))  # rounding decides whether it is finite
        np.maximum(spread, magnitude(replica.astype(FLOAT64, copy=False) - exact), out=spread)
    sample = exact.flat[:_FIRST_ELEMENTS]  # which decides for nearly all real data
    integral = all(
        (magnitude(x.astype(FLOAT64)) % 1 == 0).all() for x in (sample, exact, *replicas)
    )
    margin = _margin_for_integers(spread) if integral else _MARGIN
    allowed = margin * _raise_to_usual(spread, magnitude(exact))
    allowed = np.where(finite, allowed + magnitude(rounded - exact), 0)
    for alternative in alternatives:
        other = alternative.astype(FLOAT64)
        # Another order of the same terms changes the last bits even in float64.
        near = np.abs(other - exact) <= allowed / _MARGIN + _FLOAT64_NOISE * magnitude(exact)
        is_open = is_open | (float_types.differs(other, exact) & ~near)
    non_finite = np.asarray(reachable) if reachable.any() else None
    return ExpectedOutput(value, np.where(is_open, np.inf, allowed), also=non_finite)


def _margin_for_integers(spread: Array) -> int:
    """Gives no margin if no replica is ever more than 1 off, since a provider isn't either."""
    return 1 if spread.max(initial=0) <= 1 else _MARGIN


def _raise_to_usual(spread: Array, size: Array) -> Array:
    """Raises unusually small spreads towards the tensor's lower quartile.

    Among a million elements, there are a few where all the replicas come close by luck.
    """
    inexact = np.flatnonzero(spread)
    if inexact.size < 4:
        return spread
    sample = inexact[:: 1 + inexact.size // _SAMPLE_SIZE]
    spreads, sizes = spread.flat[sample], size.flat[sample]
    relative = spreads[sizes > 0] / sizes[sizes > 0]
    usual = np.maximum(_lower_quartile(spreads), _lower_quartile(relative) * size)
    return np.asarray(np.maximum(spread, np.minimum(usual, _LARGEST_RAISE * spread)))


def _lower_quartile(values: Array) -> float:
    if not values.size:
        return 0.0
    index = (values.size - 1) // 4
    return float(np.partition(values, index)[index])
