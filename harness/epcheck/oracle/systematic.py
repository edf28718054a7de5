"""Tells a systematic error from the noise of Winograd's algorithm and of FFTs.

That noise may exceed 1% in single elements, but it is unrelated to the right values. So the error
is fitted by least squares to a few patterns, such as the values of one channel. A fitted slope must
be within the tolerance of a direct convolution, plus what the noise can cause by chance.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from epcheck.oracle.expected import ExpectedOutput
from epcheck.oracle.float_types import FLOAT64, Array, magnitude

NOTICEABLE = 0.01
"""A pass must rule out an error of this share of every element."""
_CHANCE = 1e-8
"""How often noise may exceed the bound of one slope. A model has thousands of channels."""
_REPLICA_DEVIATIONS = 4
"""The replicas are about three times as noisy as the noisiest algorithm."""
_NEGLIGIBLE = 2.0**-9
"""Rounded transforms of the weights may shift a whole channel. For that, an element's tolerance
counts as at least this share of the channel's size, if its tolerance for noise is as wide."""
_SAMPLE_SIZE = 8191
_SHARE_OF_OUTLIERS = 0.002
"""Every tile has errors near the largest, so more than this share of the elements do."""

Kind = Literal["tensor", "channel", "offset", "border", "tap"]
_DESCRIPTIONS: dict[Kind, str] = {
    "tensor": "the values are off by {slope:+.2%}",
    "channel": "the values of channel {index} are off by {slope:+.2%}",
    "offset": "channel {index} is shifted by {slope:+.2%} of its size",
    "border": "the values along one border are off by {slope:+.2%}",
    "tap": "the terms of the filter's tap {index} are off by {slope:+.2%}",
}


@dataclass(frozen=True)
class SystematicError:
    """The first pattern whose slope exceeds its bound, or else the one that comes nearest."""

    description: str
    used: float
    """The slope over its bound, so above 1 the output is wrong."""
    may_hide: bool
    """True if the elements are too few or too noisy to rule out a `NOTICEABLE` error."""


class _Pattern(NamedTuple):
    """A way in which groups of elements might be wrong together."""

    kind: Kind
    rows: Callable[[Array], Array]
    """Arranges a tensor as one row for each group, or as one row that all groups share."""
    direction: Array
    """For each group, the error that has a slope of 1."""
    share: float = 0.5
    """The share of a direct convolution's tolerance that may go in this direction."""


def tap_sample(tensor: Array) -> Array:
    """The elements of an output at which `ExpectedOutput.taps` is known."""
    first = tensor[0].ravel()
    return np.asarray(first[:: 1 + first.size // _SAMPLE_SIZE])


def slope_noise(expected: ExpectedOutput, errors: Sequence[Array]) -> dict[str, Array]:
    """For each pattern, the size of the replicas' slopes, and that over their standard errors.

    The second is about 1 for independent errors. Later nodes, such as a pool, make it larger.
    """
    weights = _weights(expected)
    found: dict[str, Array] = {}
    errors = [np.where(np.isfinite(error), error, 0) for error in errors]
    for pattern in _patterns(expected, weights):
        fits = [_fit(pattern, weights, error) for error in errors]
        slopes, standard_errors = np.sqrt(np.mean(np.square(fits), 0))
        ratios = magnitude(slopes / standard_errors)
        # A few replicas may be small by luck in one of many groups.
        found[pattern.kind] = np.array([slopes, np.maximum(ratios, max(1, np.median(ratios)))])
    return found


def systematic_error(got: Array, fast: ExpectedOutput, direct_allowed: Array) -> SystematicError:
    """Fits the error of an output that is within the tolerance of `fast`."""
    import scipy.special  # it is slow to import, and most runs never get here

    assert fast.slope_noise is not None
    assert fast.allowed is not None
    error = got.astype(FLOAT64) - fast.value.astype(FLOAT64)
    weights = np.where(np.isfinite(error), _weights(fast), 0)
    error, value = np.where(weights > 0, error, 0), magnitude(fast.value.astype(FLOAT64))
    worst, description, may_hide = 0.0, "", False
    for pattern in _patterns(fast, weights):
        rows = pattern.rows
        slopes, standard_errors = _fit(pattern, weights, error)
        direction = pattern.direction * rows(weights)
        energy = np.square(direction).sum(1)
        negligible = np.minimum(rows(magnitude(fast.allowed)), _NEGLIGIBLE * _rms(rows(value)))
        excused = pattern.share * np.maximum(rows(magnitude(direct_allowed)), negligible)
        bias = (excused * rows(weights) * np.abs(direction)).sum(1) / energy

        # The noise is measured on the output itself, unless the group has too few elements.
        of_replicas, correlation = fast.slope_noise[pattern.kind]
        freedom = np.maximum(energy**2 / (direction**4).sum(1) - 1, 1e-3)
        measured = standard_errors * correlation
        chance = np.fmin(
            -scipy.special.stdtrit(freedom, _CHANCE) * np.where(freedom < 2, np.inf, measured),
            _REPLICA_DEVIATIONS * of_replicas,
        )
        used = magnitude(slopes / (bias + chance))
        if worst <= 1 and used.max() > worst:
            index, worst = int(used.argmax()), float(used.max())
            description = _DESCRIPTIONS[pattern.kind].format(index=index, slope=slopes[index])
            description += f", and rounding explains {bias[index] + chance[index]:.2%}"
        if pattern.kind == "tensor":
            # Half of `chance` is three standard deviations or more.
            possible = abs(slopes[0]) + chance[0] / 2
            may_hide = bool(bias[0] < NOTICEABLE / 2 and possible > NOTICEABLE)
    return SystematicError(description, worst, may_hide)


def has_outliers(got: Array, fast: ExpectedOutput) -> bool:
    """True if a few elements are far off, and those with a like tolerance are ten times closer."""
    assert fast.allowed is not None
    value = fast.value.astype(FLOAT64)
    errors = magnitude(got.astype(FLOAT64) - value) * np.isfinite(fast.allowed)
    worst = errors.argmax()
    if errors.flat[worst] <= _NEGLIGIBLE * _rms(_as_one_row(magnitude(value))).item():
        return False
    allowed = fast.allowed.flat[worst]
    alike = errors[(fast.allowed >= allowed / 5) & (fast.allowed <= allowed * 2)]
    return bool(np.mean(alike > errors.flat[worst] / 10) < _SHARE_OF_OUTLIERS)


def _weights(expected: ExpectedOutput) -> Array:
    """Each element's weight in a fit, so that small elements count as much as large ones."""
    assert expected.allowed is not None
    return np.where(np.isfinite(expected.value), magnitude(1 / expected.allowed), 0)


def _patterns(expected: ExpectedOutput, weights: Array) -> Iterator[_Pattern]:
    value = np.where(weights > 0, expected.value.astype(FLOAT64), 0)
    yield _Pattern("tensor", _as_one_row, _as_one_row(value))
    if value.ndim > 2:
        yield _Pattern("channel", _by_channel, _by_channel(value))
        yield _Pattern("offset", _by_channel, _rms(_by_channel(value)))
        yield _Pattern("border", _by_border, _by_border(value))
    if expected.taps is not None:
        # Truncation scales all taps alike, so only what sets a tap apart from the sum is fitted.
        taps = np.where(np.isfinite(expected.taps), expected.taps, 0)
        total, squares = taps.sum(0), np.square(tap_sample(weights))
        shared = np.nan_to_num((taps * squares) @ total / (squares @ np.square(total)))
        yield _Pattern("tap", _as_sample, taps - shared[:, None] * total, 0.1)


def _fit(pattern: _Pattern, weights: Array, error: Array) -> tuple[Array, Array]:
    """Each group's slope and its standard error, which allows for elements of unequal noise."""
    weights = pattern.rows(weights)
    direction, error = pattern.direction * weights, pattern.rows(error) * weights
    squares = np.square(direction)
    energy = squares.sum(1)
    slopes = (direction * error).sum(1) / energy
    residuals = np.square(error - slopes[:, None] * direction)
    pooled = residuals.sum(1) / np.count_nonzero(weights, axis=1) * energy
    return slopes, np.sqrt(np.maximum(pooled, (residuals * squares).sum(1))) / energy


def _as_one_row(tensor: Array) -> Array:
    return tensor.reshape(1, -1)


def _by_channel(tensor: Array) -> Array:
    return tensor.swapaxes(0, 1).reshape(tensor.shape[1], -1)


def _by_border(tensor: Array) -> Array:
    """The first and the last slice of each spatial axis, filled up with zeros to one length."""
    axes = range(2, tensor.ndim)
    borders = [tensor.take(index, axis).ravel() for axis in axes for index in (0, -1)]
    length = max(border.size for border in borders)
    return np.array([np.pad(border, (0, length - border.size)) for border in borders])


def _as_sample(tensor: Array) -> Array:
    return tap_sample(tensor)[None]


def _rms(rows: Array) -> Array:
    return np.asarray(np.sqrt(np.mean(np.square(rows), 1, keepdims=True)))
