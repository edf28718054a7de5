"""Whether an output is the wanted one, within what is allowed."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from epcheck.oracle.expected import ExpectedOutput, classes
from epcheck.oracle.float_types import FLOAT64, Array, is_float, is_integer, magnitude
from epcheck.oracle.symptoms import symptom_of
from epcheck.records import symptoms
from epcheck.records.overrides import Override

WHOLE = 0.5
"""The share of their allowances that the elements may use on average (root mean square)."""
_ENOUGH_FOR_AN_AVERAGE = 32


@dataclass(frozen=True)
class OutputComparison:
    difference: str | None = None
    """In words; None when the values agree."""
    used: float = 0.0
    """The share of the tolerance that the error took."""
    symptom: str = symptoms.FORM
    """Of a difference."""
    figures: dict[str, float] = field(default_factory=lambda: {"wrong_form": 1})
    """How large a difference is: see `wrong_outputs` in docs/results.md."""
    form: dict[str, list[Any]] = field(default_factory=dict)
    """If they differ, the `dtypes` or `shapes`: the output's, then the expected one."""


def compare(got: Any, wanted: ExpectedOutput, override: Override | None = None) -> OutputComparison:
    with np.errstate(all="ignore"):
        if wanted.doubt:
            return _what_is_known(got, wanted)
        if wanted.parts is not None and isinstance(got, list):
            return _sequence(got, wanted.parts, override)
        if _kind(got) != _kind(wanted.value):
            return OutputComparison(f"got {_kind(got)}, wanted {_kind(wanted.value)}")
        if got is None:
            return OutputComparison()
        if isinstance(got, dict) and got.keys() != wanted.value.keys():
            return OutputComparison(f"keys {sorted(got)}, wanted {sorted(wanted.value)}")
        got, value = as_array(got), as_array(wanted.value)
        if difference := _form(got, value):
            return difference
        return _elements(got, replace(wanted, value=value), override)


def largest_figures(differences: Iterable[OutputComparison]) -> dict[str, float]:
    largest: dict[str, float] = {}
    for difference in differences:
        for name, value in difference.figures.items():
            largest[name] = max(largest.get(name, 0), value)
    return largest


def as_array(value: Any) -> Array:
    if isinstance(value, dict):
        return np.array([value[key] for key in sorted(value)], np.float32)
    return np.asarray(value)


def shares(got: Array, wanted: ExpectedOutput, allowed: Array) -> Array:
    """Each element's error over its allowance."""
    value = wanted.value
    if is_float(value.dtype):
        got, value = got.astype(FLOAT64), value.astype(FLOAT64)
        error = np.abs(got - value)
        if not np.isfinite(error).all():
            seen, right = classes(got), classes(value)
            reachable = seen & (0 if wanted.also is None else wanted.also) != 0
            special = np.where((seen == right) | reachable, 0, np.inf)
            error = np.where((seen | right) != 0, special, error)
    elif is_integer(value.dtype):
        # float64 can't tell large integers apart, so unequal ones are at least 1 apart.
        gap = np.abs(got.astype(FLOAT64) - value.astype(FLOAT64))
        error = np.where(got != value, np.maximum(gap, 1), 0)
    else:
        error = np.asarray(got != value, FLOAT64)
    free = np.where(_within_limits(got, wanted), 0, np.inf)
    return np.where(error == 0, 0, np.where(np.isinf(allowed), free, error / allowed))


def _within_limits(got: Array, wanted: ExpectedOutput) -> Array:
    if wanted.limits is None:
        return np.array(True)
    low, high = wanted.limits
    return np.asarray((got >= low) & (got <= high))


def _elements(got: Array, wanted: ExpectedOutput, override: Override | None) -> OutputComparison:
    value = wanted.value
    allowed = np.zeros(value.shape) if wanted.allowed is None else wanted.allowed
    if override and (is_float(value.dtype) or is_integer(value.dtype)):
        allowed = allowed + override.atol + override.rtol * magnitude(value.astype(FLOAT64))
    share = shares(got, wanted, allowed)
    worst = float(share.max(initial=0))
    if worst > 1:
        index = np.unravel_index(share.argmax(), share.shape)
        limit = f"±{allowed[index]:.2g}" if allowed[index] else "no error"
        limit = "only the spec's other choices" if np.isinf(allowed[index]) else limit
        count = f"{int((share > 1).sum())} of {share.size} elements differ"
        return OutputComparison(
            f"{count}; at {[int(i) for i in index]}"
            f" got {_shown(got[index])}, wanted {_shown(value[index])}, allowed {limit}",
            worst,
            symptom_of(got, value, share > 1, worst),
            _figures(got, value, share > 1),
        )
    rounded = share[(allowed > 0) & np.isfinite(allowed)]
    if override or rounded.size < _ENOUGH_FOR_AN_AVERAGE:
        return OutputComparison(used=worst)
    average = float(np.sqrt(np.mean(np.square(rounded))))
    text = f"each element is close, but the average error is {average / WHOLE:.2g} times too large"
    used = max(worst, average / WHOLE)
    if average <= WHOLE:
        return OutputComparison(used=used)
    error = _figures(got, value, (allowed > 0) & np.isfinite(allowed)).get("error", 0.0)
    return OutputComparison(text, used, symptoms.SLIGHT, {"error": error})


def _figures(got: Array, value: Array, wrong: Array) -> dict[str, float]:
    figures: dict[str, float] = {"elements": int(wrong.sum())}
    if is_float(value.dtype) or is_integer(value.dtype):
        errors = np.abs(got[wrong].astype(FLOAT64) - value[wrong].astype(FLOAT64))
        finite = np.isfinite(errors)
        if finite.any():
            figures["error"] = float(f"{errors[finite].max():.2g}")
        if not finite.all():
            figures["not_finite"] = int((~finite).sum())
    return figures


def _what_is_known(got: Any, wanted: ExpectedOutput) -> OutputComparison:
    if wanted.like is None:
        return OutputComparison()
    if not isinstance(got, np.ndarray):
        return OutputComparison(f"got {_kind(got)}, wanted a tensor")
    if difference := _form(got, wanted.like):
        return difference
    if wanted.bounds:
        low, high = np.array(wanted.bounds).astype(got.dtype)
        outside = got[~((got >= low) & (got <= high))]
        if outside.size:
            text = f"{_shown(outside[0])} lies outside {list(wanted.bounds)}"
            return OutputComparison(
                text, symptom=symptoms.VALUES, figures={"elements": outside.size}
            )
    return OutputComparison()


def _sequence(
    got: list[Any], parts: tuple[ExpectedOutput, ...], override: Override | None
) -> OutputComparison:
    if len(got) != len(parts):
        return OutputComparison(f"a sequence of {len(got)}, wanted {len(parts)}")
    items = [compare(item, part, override) for item, part in zip(got, parts, strict=True)]
    for index, item in enumerate(items):
        if item.difference:
            figures = largest_figures(each for each in items if each.difference)
            return replace(item, difference=f"item {index}: {item.difference}", figures=figures)
    return OutputComparison(used=max((item.used for item in items), default=0.0))


def _form(got: Array, wanted: Array) -> OutputComparison | None:
    if (got.dtype, got.shape) == (wanted.dtype, wanted.shape):
        return None
    names = ["string" if a.dtype.kind in "OUS" else a.dtype.name for a in (got, wanted)]
    if names[0] != names[1]:
        return OutputComparison(f"type {names[0]}, wanted {names[1]}", form={"dtypes": names})
    if got.shape != wanted.shape:
        shapes = [list(got.shape), list(wanted.shape)]
        return OutputComparison(f"shape {shapes[0]}, wanted {shapes[1]}", form={"shapes": shapes})
    return None


def _shown(element: Any) -> str:
    if not isinstance(element, np.generic) or isinstance(element, str):
        return repr(str(element))
    digits = 17 if element.dtype == FLOAT64 else 9
    return f"{float(element):.{digits}g}" if is_float(element.dtype) else str(element)


def _kind(value: Any) -> str:
    kinds = {type(None): "nothing", list: "a sequence", dict: "a map"}
    return kinds.get(type(value), "a tensor")
