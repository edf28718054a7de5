"""How much agreement with an answer proves."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from epcheck.oracle import float_types
from epcheck.oracle.compare import as_array
from epcheck.oracle.expected import ExpectedOutput

_WIDE, _TOO_WIDE = 0.1, 0.5
_FAR = 0.03
"""Of an element's size. Less than 5%, by what bfloat16's last digit can hide of that."""
TOO_WIDE = "honest rounding moves it so far that a wrong answer would agree too"


def why_worthless(steps: Sequence[ExpectedOutput]) -> str | None:
    """For one output over all steps: why even a wrong value would have agreed."""
    if _breadth(steps) < _TOO_WIDE:
        return None
    if why := _open_because(steps):
        return f"no value is the right one: {why}"
    return TOO_WIDE


def share_overflowed(got: object, wanted: ExpectedOutput) -> float:
    """Infinity or NaN may be honest where the right value is finite, but shows nothing of it."""
    if wanted.also is None or not isinstance(got, np.ndarray):
        return 0.0
    lost = np.isfinite(wanted.value.astype(float)) & ~np.isfinite(got.astype(float))
    return float(lost.mean())


def why_too_far(got: Any, wanted: ExpectedOutput) -> str | None:
    """For an output within its tolerance: why it is no better than a wrong one would be."""
    if wanted.parts:
        parts = (replace(part, flips=wanted.flips) for part in wanted.parts)
        return next(filter(None, map(why_too_far, got, parts)), None)
    if wanted.allowed is None or not float_types.is_real(as_array(wanted.value).dtype):
        return None
    seen, right = as_array(got).astype(float), as_array(wanted.value).astype(float)
    judged = np.isfinite(wanted.allowed) & np.isfinite(right) & np.isfinite(seen)
    seen, right = seen[judged], right[judged]
    sizes = np.abs(right)
    # An element that is small beside the others may be all rounding, and so may a subnormal.
    floor = sizes.max(initial=0) / 2
    if floor < float_types.smallest_normal(as_array(wanted.value).dtype):
        return None
    with np.errstate(over="ignore"):
        errors = np.abs(seen - right) / np.maximum(sizes, floor)
    error = float_types.lower_median(errors[sizes >= floor]) if wanted.flips else errors.max()
    # A run that is all rounding, such as a sum that cancels, leaves the proof to the other runs.
    if error <= _FAR or _breadth_of(wanted) >= _TOO_WIDE:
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


def warnings(name: str, steps: Sequence[ExpectedOutput]) -> Iterator[str]:
    """Why a pass proves less than it seems to."""
    if any(wanted.random for wanted in steps):
        yield f"{name!r} is random"
    if why := _open_because(steps):
        yield f"parts of {name!r} are unchecked: {why}"
    tensors = [w.value.ravel() for w in steps if isinstance(w.value, np.ndarray)]
    values = np.concatenate(tensors) if tensors else np.zeros(0)
    if tensors and not values.size:
        yield f"{name!r} is empty"
    elif float_types.is_float(values.dtype) and not np.isfinite(values.astype(float)).all():
        yield f"{name!r} is not finite"
    elif values.size > 1 and (values == values[0]).all():
        yield f"{name!r} is constant"
    elif any(wanted.also is not None for wanted in steps):
        yield f"{name!r} may be infinite or NaN at this precision"
    if _WIDE <= (breadth := _breadth(steps)) < _TOO_WIDE:
        yield f"rounding moves {name!r} by much: the tolerance is {breadth:.0%} of its size"
    if len(steps) > 1 and not _open_because(steps):
        blind = [str(run) for run, step in enumerate(steps) if _breadth([step]) >= _TOO_WIDE]
        if 0 < len(blind) < len(steps):
            yield f"in run {', '.join(blind)}, rounding moves {name!r} too far to prove anything"


def _open_because(steps: Sequence[ExpectedOutput]) -> str | None:
    return next((wanted.open_because for wanted in steps if wanted.open_because), None)


def _breadth(steps: Sequence[ExpectedOutput]) -> float:
    """The usual allowance over the size of the values, at the step that tests the most."""
    parts = [part for step in steps for part in step.parts or [step] if not part.doubt]
    return min((_breadth_of(p) for p in parts if as_array(p.value).size), default=0.0)


def _breadth_of(wanted: ExpectedOutput) -> float:
    if wanted.allowed is None:
        return 0.0
    usual = float_types.lower_median(wanted.allowed)
    if usual in (0, np.inf):
        return usual
    sizes = float_types.magnitude(as_array(wanted.value)[np.isfinite(wanted.allowed)].astype(float))
    if not sizes.any():
        return 0.0  # zero has no size to be measured against, and gets its own warning
    return usual / float(sizes.max() * np.sqrt(np.mean(np.square(sizes / sizes.max()))))
