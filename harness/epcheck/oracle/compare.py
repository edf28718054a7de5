"""Compares a provider's output with the expected one, within the expected one's tolerance."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from epcheck.oracle.expected import ExpectedOutput, non_finite_flags
from epcheck.oracle.float_types import FLOAT64, Array, is_float, is_integer, magnitude
from epcheck.oracle.symptoms import symptom_of
from epcheck.oracle.systematic import NOTICEABLE, has_outliers, systematic_error
from epcheck.records import symptoms
from epcheck.records.overrides import Override

RMS_LIMIT = 0.5
"""The share of their tolerances that the elements may use on average (root mean square)."""
_MIN_TO_AVERAGE = 32
_MASK = -5000
"""Masks add at least this, such as -10,000 or the lowest float."""
_KINDS = {type(None): "nothing", list: "a sequence", dict: "a map"}


@dataclass(frozen=True)
class OutputComparison:
    """How an output differs from the expected one. The defaults suit a wrong type or shape."""

    difference: str | None = None
    """The difference in words, or None if the output is right."""
    used: float = 0.0
    """The share of the tolerance that the error took."""
    symptom: str = symptoms.FORM
    """The kind of difference, if there is one."""
    figures: dict[str, float] = field(default_factory=lambda: {"wrong_form": 1})
    """The size of the difference: see `wrong_outputs` in docs/results.md."""
    form: dict[str, list[Any]] = field(default_factory=dict)
    """If they differ, the `dtypes` or `shapes`: the output's, then the expected one."""
    from_stored: bool = False
    """True if the output is close enough to the expected value, but not to the stored one."""
    by_fast: bool = False
    """True if the output was held to the wider expectation `fast`."""
    unproven: str | None = None
    """Why an output that is within that tolerance may still be wrong."""


def compare(
    got: Any, expected: ExpectedOutput, override: Override | None = None
) -> OutputComparison:
    """Compares a tensor, sequence, map or empty optional. `override` widens the tolerance.

    An output that is too far off for direct convolutions may still be right for fast ones.
    """
    comparison = _compare(got, expected, override)
    if not comparison.difference or expected.fast is None:
        return comparison
    comparison = replace(_compare(got, expected.fast, override), by_fast=True)
    if comparison.difference or override:
        return comparison
    return _without_systematic_error(got, expected, comparison)


def _without_systematic_error(
    got: Any, expected: ExpectedOutput, within_fast: OutputComparison
) -> OutputComparison:
    """Checks that an output which needs the tolerance of fast convolutions has only their noise."""
    fast = expected.fast
    if fast is None or fast.slope_noise is None or np.shape(expected.value) != got.shape:
        return within_fast
    allowed = np.zeros(got.shape) if expected.allowed is None else expected.allowed
    with np.errstate(all="ignore"):
        found = systematic_error(got, fast, allowed)
        outliers = has_outliers(got, fast)
        error = _figures(got, fast.value, np.isfinite(allowed)).get("error", 0.0)
    if found.used > 1:
        text = f"a systematic error: {found.description}"
        return OutputComparison(text, found.used, symptoms.SLIGHT, {"error": error}, by_fast=True)
    unproven = None
    if outliers and not fast.noisy:  # a noisy model's nodes are judged too
        unproven = (
            f"a few elements are off by up to {error:g}, which is within the tolerance of a "
            "Winograd convolution, but the others are too exact for one"
        )
    elif found.may_hide and not fast.noisy:
        unproven = (
            "it is only as exact as a Winograd convolution, and has too few elements to tell "
            f"that from an error of {NOTICEABLE:.0%}"
        )
    return replace(within_fast, used=max(within_fast.used, found.used), unproven=unproven)


def _compare(got: Any, expected: ExpectedOutput, override: Override | None) -> OutputComparison:
    with np.errstate(all="ignore"):
        if expected.doubt:
            return _compare_with_unknown(got, expected)
        if expected.parts is not None and isinstance(got, list):
            return _compare_sequence(got, expected.parts, override)
        if _kind(got) != _kind(expected.value):
            return OutputComparison(f"got {_kind(got)}, wanted {_kind(expected.value)}")
        if got is None:
            return OutputComparison()
        if isinstance(got, dict) and got.keys() != expected.value.keys():
            return OutputComparison(f"keys {sorted(got)}, wanted {sorted(expected.value)}")
        got, value = as_array(got), as_array(expected.value)
        if difference := _type_or_shape_difference(got, value):
            return difference
        return _compare_elements(got, replace(expected, value=value), override)


def largest_figures(differences: Iterable[OutputComparison]) -> dict[str, float]:
    """The largest value that each figure has in any of the differences."""
    largest: dict[str, float] = {}
    for difference in differences:
        for name, value in difference.figures.items():
            largest[name] = max(largest.get(name, 0), value)
    return largest


def as_array(value: Any) -> Array:
    """A tensor as an array, or a map's values in the order of their keys."""
    if isinstance(value, dict):
        return np.array([value[key] for key in sorted(value)], np.float32)
    return np.asarray(value)


def is_unmasked(value: Array) -> Array:
    """The elements that hold no mask, whose size and rounding would dwarf the others'."""
    unmasked = np.asarray(
        ~(value <= _MASK) if is_float(value.dtype) else np.ones(value.shape, bool)
    )
    return unmasked if unmasked.any() else ~unmasked


def error_ratios(got: Array, expected: ExpectedOutput, allowed: Array) -> Array:
    """Each element's error over its tolerance, so an element above 1 is wrong."""
    value = expected.value
    if is_float(value.dtype):
        error = abs(got.astype(FLOAT64) - value.astype(FLOAT64))
        if not np.isfinite(error).all():
            got_flags, right_flags = (non_finite_flags(x.astype(FLOAT64)) for x in (got, value))
            reachable = got_flags & (0 if expected.also is None else expected.also) != 0
            non_finite_error = np.where((got_flags == right_flags) | reachable, 0, np.inf)
            error = np.where((got_flags | right_flags) != 0, non_finite_error, error)
    elif is_integer(value.dtype):
        # float64 can't tell large integers apart, so unequal ones are at least 1 apart.
        gap = np.abs(got.astype(FLOAT64) - value.astype(FLOAT64))
        error = np.where(got != value, np.maximum(gap, 1), 0)
    else:
        error = np.asarray(got != value, FLOAT64)
    ratios, is_open = np.asarray(error / allowed), np.isinf(allowed)
    np.copyto(ratios, 0, where=is_open)
    # An element with an infinite tolerance must still lie within the limits.
    if expected.limits is not None:
        low, high = expected.limits
        actual = got.astype(FLOAT64) if is_float(got.dtype) else got
        np.copyto(ratios, np.inf, where=is_open & ~((actual >= low) & (actual <= high)))
    np.copyto(ratios, 0, where=error == 0)
    return ratios


def _compare_elements(
    got: Array, expected: ExpectedOutput, override: Override | None
) -> OutputComparison:
    """Holds each element to its tolerance, and then their average error to `RMS_LIMIT`."""
    value = expected.value
    allowed = np.zeros(value.shape) if expected.allowed is None else expected.allowed
    if override and (is_float(value.dtype) or is_integer(value.dtype)):
        allowed = allowed + override.atol + override.rtol * magnitude(value.astype(FLOAT64))
    ratios = error_ratios(got, expected, allowed)
    worst = float(ratios.max(initial=0))
    if worst > 1:
        wrong, index = ratios > 1, np.unravel_index(ratios.argmax(), ratios.shape)
        limit = f"±{allowed[index]:.2g}" if allowed[index] else "no error"
        if np.isinf(allowed[index]):
            limit = "only the spec's other choices"
        return OutputComparison(
            f"{int(wrong.sum())} of {wrong.size} elements differ; at {[int(i) for i in index]}"
            f" got {_format(got[index])}, wanted {_format(value[index])}, allowed {limit}",
            worst,
            symptom_of(got, value, wrong, worst),
            _figures(got, value, wrong),
        )
    inexact = (allowed > 0) & np.isfinite(allowed)
    if expected.distance is not None:
        judged = inexact & is_unmasked(value)
        further = _norm(np.asarray(allowed - expected.allowed), judged) if override else 0
        widened = replace(expected, distance=expected.distance + further)
        return _compare_distance(got, widened, judged, worst)
    if is_integer(value.dtype):  # a provider may well round every tie to the other integer
        inexact &= allowed > 1
    averaged = ratios[inexact]
    if override or averaged.size < _MIN_TO_AVERAGE:
        return OutputComparison(used=worst)
    average = float(np.linalg.norm(averaged)) / math.sqrt(averaged.size) / RMS_LIMIT
    used = max(worst, average)
    if average <= 1:
        return OutputComparison(used=used)
    text = f"each element is close, but the average error is {average:.2g} times too large"
    error = _figures(got, value, inexact).get("error", 0.0)
    return OutputComparison(text, used, symptoms.SLIGHT, {"error": error})


def _compare_distance(
    got: Array, expected: ExpectedOutput, judged: Array, worst: float
) -> OutputComparison:
    """Holds a noisy output to its allowed distance from the expected value, and the stored one."""
    assert expected.distance is not None
    for from_stored, right in enumerate([expected.value, expected.stored]):
        if right is None:
            continue
        apart, size = _norm(got.astype(FLOAT64) - right, judged), _size(right, judged)
        # A stored output has rounding errors of its own, independent of the provider's.
        limit = expected.distance * math.sqrt(2 if from_stored else 1)
        worst = max(worst, apart / limit)
        if worst > 1:
            text = f"it is {percent(apart, size)} off, and rounding explains {percent(limit, size)}"
            figures = {"error": _figures(got, right, judged).get("error", 0.0)}
            return OutputComparison(text, worst, symptoms.SLIGHT, figures, {}, bool(from_stored))
    return OutputComparison(used=worst)


def relative_distance(got: Array, right: Array, expected: ExpectedOutput) -> float:
    """The norm of the difference over that of `right`, in the elements that are judged."""
    assert expected.allowed is not None
    judged = np.isfinite(expected.allowed) & is_unmasked(expected.value)
    with np.errstate(all="ignore"):
        size = _size(right, judged)
        return _norm(got.astype(FLOAT64) - right, judged) / size if size else 0.0


def relative_tolerance_by_distance(expected: ExpectedOutput) -> float:
    """A noisy output's allowed distance, as a share of its norm."""
    assert expected.allowed is not None
    assert expected.distance is not None
    size = _size(expected.value, np.isfinite(expected.allowed) & is_unmasked(expected.value))
    return expected.distance / size if size else 0.0


def _norm(array: Array, judged: Array) -> float:
    values = np.where(judged & np.isfinite(array), array, 0)
    return float(np.linalg.norm(values.astype(FLOAT64, copy=False).ravel()))


def _size(right: Array, judged: Array) -> float:
    """A value's norm. A quantized one is measured from its mean, as its zero point is unknown."""
    return _norm(right - right.mean() if is_integer(right.dtype) else right, judged)


def percent(part: float, whole: float) -> str:
    """A share for a message, to two significant digits."""
    if not whole:
        return f"{part:.2g}"
    rounded = float(f"{100 * part / whole:.2g}")
    return f"{round(rounded, 4):g}%"


def _figures(got: Array, value: Array, wrong: Array) -> dict[str, float]:
    """Counts the wrong elements and the non-finite errors, and finds the largest finite error."""
    figures: dict[str, float] = {"elements": int(wrong.sum())}
    if is_float(value.dtype) or is_integer(value.dtype):
        errors = np.abs(got[wrong].astype(FLOAT64) - value[wrong].astype(FLOAT64))
        finite = np.isfinite(errors)
        if finite.any():
            figures["error"] = float(f"{errors[finite].max():.2g}")
        if not finite.all():
            figures["not_finite"] = int((~finite).sum())
    return figures


def _compare_with_unknown(got: Any, expected: ExpectedOutput) -> OutputComparison:
    """Checks what may be known of an unknown value: its type, shape and range."""
    if expected.like is None:
        return OutputComparison()
    if not isinstance(got, np.ndarray):
        return OutputComparison(f"got {_kind(got)}, wanted a tensor")
    if difference := _type_or_shape_difference(got, expected.like):
        return difference
    if expected.bounds:
        low, high = np.array(expected.bounds).astype(got.dtype)
        outside = got[~((got >= low) & (got <= high))]
        if outside.size:
            text = f"{_format(outside[0])} lies outside {list(expected.bounds)}"
            figures: dict[str, float] = {"elements": outside.size}
            return OutputComparison(text, symptom=symptoms.VALUES, figures=figures)
    return OutputComparison()


def _compare_sequence(
    got: list[Any], parts: tuple[ExpectedOutput, ...], override: Override | None
) -> OutputComparison:
    """Describes the first wrong item, with the largest figures of all the wrong items."""
    if len(got) != len(parts):
        return OutputComparison(f"a sequence of {len(got)}, wanted {len(parts)}")
    items = [compare(item, part, override) for item, part in zip(got, parts, strict=True)]
    for index, item in enumerate(items):
        if item.difference:
            figures = largest_figures(other for other in items if other.difference)
            return replace(item, difference=f"item {index}: {item.difference}", figures=figures)
    return OutputComparison(used=max((item.used for item in items), default=0.0))


def _type_or_shape_difference(got: Array, expected: Array) -> OutputComparison | None:
    if (got.dtype, got.shape) == (expected.dtype, expected.shape):
        return None
    names = ["string" if a.dtype.kind in "OUS" else a.dtype.name for a in (got, expected)]
    if names[0] != names[1]:
        return OutputComparison(f"type {names[0]}, wanted {names[1]}", form={"dtypes": names})
    if got.shape != expected.shape:
        shapes = [list(got.shape), list(expected.shape)]
        return OutputComparison(f"shape {shapes[0]}, wanted {shapes[1]}", form={"shapes": shapes})
    return None


def _format(element: Any) -> str:
    """An element as text, with enough digits to tell any two floats apart."""
    if not isinstance(element, np.generic) or isinstance(element, str):
        return repr(str(element))
    digits = 17 if element.dtype == FLOAT64 else 9
    return f"{float(element):.{digits}g}" if is_float(element.dtype) else str(element)


def _kind(value: Any) -> str:
    return _KINDS.get(type(value), "a tensor")
