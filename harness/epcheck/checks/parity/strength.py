"""Decides how much it proves that an output agrees with its expected value.

Agreement proves little if the tolerance is wide beside the values, or if those are constant, empty
or not finite. `by_step` is always what is expected of one output in each run.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from epcheck.oracle import float_types
from epcheck.oracle.compare import as_array, relative_tolerance_by_distance
from epcheck.oracle.expected import ExpectedOutput

_WIDE, _TOO_WIDE = 0.1, 0.5
"""The relative tolerances from which a pass gets a warning, and from which it is no pass."""
_LARGEST_RELATIVE_ERROR = 0.03
"""Below 5% by as much as bfloat16's last digit can hide, so that a 5% error is always noticed."""


def is_too_wide(by_step: Sequence[ExpectedOutput]) -> bool:
    """True if even a wrong value would be within the tolerance, in every run."""
    return narrowest_tolerance(by_step) >= _TOO_WIDE


def why_open(outputs: Iterable[ExpectedOutput]) -> str | None:
    """The first reason for which the specification leaves elements of these outputs open."""
    return next((expected.open_because for expected in outputs if expected.open_because), None)


def share_overflowed(got: object, expected: ExpectedOutput) -> float:
    """The share of the elements that are infinite or NaN where the right value is finite.

    Rounding may allow that, but such an element shows nothing of the right value.
    """
    if expected.also is None or not isinstance(got, np.ndarray):
        return 0.0
    overflowed = np.isfinite(expected.value.astype(float)) & ~np.isfinite(got.astype(float))
    return float(overflowed.mean())


def why_too_far(got: Any, expected: ExpectedOutput) -> str | None:
    """A message, if an output is within its tolerance but as far off as a wrong one might be."""
    if expected.distance is not None:  # its nodes are judged too
        return None
    if expected.parts:
        for item, part in zip(got, expected.parts, strict=False):
            if why := why_too_far(item, replace(part, flips=expected.flips)):
                return why
        return None
    if expected.allowed is None or not float_types.is_real(dtype := as_array(expected.value).dtype):
        return None
    actual, right = as_array(got), as_array(expected.value)
    with np.errstate(invalid="ignore"):  # padding may hold signalling NaNs
        judged = np.isfinite(expected.allowed) & np.isfinite(right) & np.isfinite(actual)
    sizes = abs(right[judged].astype(float))
    # An element that is small beside the others may be all rounding, and so may a subnormal.
    floor = sizes.max(initial=0) / 2
    if floor < float_types.smallest_normal(dtype):
        return None
    with np.errstate(over="ignore"):
        errors = abs(actual[judged].astype(float) - right[judged].astype(float))
        errors /= np.maximum(sizes, floor)
    # A flip moves a few elements far. So does Winograd's algorithm, whose errors have other tests.
    few_may_be_far = expected.flips or expected.slope_noise is not None
    error = float_types.lower_median(errors[sizes >= floor]) if few_may_be_far else errors.max()
    # A run that is all rounding, such as a sum that cancels, leaves the proof to the other runs.
    if error <= _LARGEST_RELATIVE_ERROR or _relative_tolerance(expected) >= _TOO_WIDE:
        return None
    return f"it is {error:.0%} off, which honest rounding may cause here, and so may a fault"


def hold_no_number(outputs: Iterable[Any]) -> bool:
    """True if every output, or every floating-point one, is empty or has no finite value."""
    values = list(outputs)
    if not all(isinstance(value, np.ndarray) for value in values):
        return False
    floats = [value for value in values if float_types.is_float(value.dtype)]
    if floats:
        return not any(np.isfinite(value.astype(float)).any() for value in floats)
    return not any(value.size for value in values)


def warnings(name: str, by_step: Sequence[ExpectedOutput]) -> Iterator[str]:
    """Yields the reasons why a pass of the output `name` proves less than it seems to."""
    if any(expected.random for expected in by_step):
        yield f"{name!r} is random"
    open_because = why_open(expected for expected in by_step if not expected.padded)
    if open_because:
        yield f"parts of {name!r} are unchecked: {open_because}"
    tensors = [each.value.ravel() for each in by_step if isinstance(each.value, np.ndarray)]
    values = np.concatenate(tensors) if tensors else np.zeros(0)
    if tensors and not values.size:
        yield f"{name!r} is empty"
    elif float_types.is_float(values.dtype) and not np.isfinite(values).all():
        yield f"{name!r} is not finite"
    elif values.size > 1 and (values == values[0]).all():
        yield f"{name!r} is constant"
    elif any(expected.also is not None for expected in by_step):
        yield f"{name!r} may be infinite or NaN at this precision"
    # The message of a noisy output gives its distance instead.
    if all(expected.distance is None for expected in by_step):
        yield from _warnings_of_width(name, by_step)


def _warnings_of_width(name: str, by_step: Sequence[ExpectedOutput]) -> Iterator[str]:
    if _WIDE <= (tolerance := narrowest_tolerance(by_step)) < _TOO_WIDE:
        yield f"rounding moves {name!r} by much: the tolerance is {tolerance:.0%} of its size"
    if len(by_step) > 1 and not why_open(by_step):
        runs = [str(run) for run, expected in enumerate(by_step) if is_too_wide([expected])]
        if 0 < len(runs) < len(by_step):
            yield f"in run {', '.join(runs)}, rounding moves {name!r} too far to prove anything"


def narrowest_tolerance(by_step: Sequence[ExpectedOutput]) -> float:
    """The relative tolerance of the run, or the item of a sequence, that is tested most tightly."""
    tolerances = []
    for expected in by_step:
        for part in expected.parts or [expected]:
            if not part.doubt and as_array(part.value).size:
                tolerances.append(_relative_tolerance(part))
    return min(tolerances, default=0.0)


def _relative_tolerance(expected: ExpectedOutput) -> float:
    """The median allowed error, over the root mean square of the values."""
    if expected.allowed is None:
        return 0.0
    allowed = expected.allowed
    if expected.distance is not None and (expected.padded or np.isfinite(allowed).mean() > 0.5):
        return relative_tolerance_by_distance(expected)
    if expected.padded and np.isfinite(allowed).any():
        allowed = allowed[np.isfinite(allowed)]
    median = float_types.lower_median(allowed)
    if median in (0, np.inf):
        return median
    judged = as_array(expected.value)[np.isfinite(expected.allowed)]
    sizes = float_types.magnitude(judged.astype(float))
    if not sizes.any():
        return 0.0  # zero has no size to be measured against, and gets its own warning
    largest = sizes.max()
    sizes /= largest  # or the squares might overflow
    return median / float(largest * np.linalg.norm(sizes) / np.sqrt(sizes.size))
