"""Whether one value equals another: exactly, or for floats within a tolerance by type."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from epcheck.records.targets import Precision

Array = np.ndarray[Any, Any]


@dataclass(frozen=True)
class Tolerance:
    element: float
    """Of an element's size plus the tensor's typical size. No absolute floor hides tiny values."""
    whole: float
    """Of the tensor's Euclidean norm."""


_BY_TYPE = {
    "float64": Tolerance(1e-6, 1e-7),
    "float32": Tolerance(1e-3, 1e-4),
    "float16": Tolerance(1e-1, 1e-2),
    "bfloat16": Tolerance(5e-1, 5e-2),
}
_COMPUTES_IN = {"fp32": "float64", "tf32": "float16", "fp16": "float16", "bf16": "bfloat16"}


@dataclass(frozen=True)
class Comparison:
    difference: str | None = None
    """In words; None when the values agree."""
    used: float = 0.0
    """The share of the tolerance that the worst error took."""
    structural: bool = False
    """The type or the shape differs, which no rounding explains."""


def compare(got: Any, wanted: Any, precision: Precision = "fp32") -> Comparison:
    if isinstance(wanted, list) and isinstance(got, list):
        return _sequences(got, wanted, precision)
    if isinstance(wanted, dict) and isinstance(got, dict) and got.keys() == wanted.keys():
        got, wanted = (np.array([side[k] for k in wanted], np.float32) for side in (got, wanted))
    if got is None and wanted is None:
        return Comparison()
    if any(value is None or isinstance(value, list | dict) for value in (got, wanted)):
        return _differs("got {}, wanted {}", _kind(got), _kind(wanted))
    got, wanted = np.asarray(got), np.asarray(wanted)
    if _type_name(got) != _type_name(wanted):
        return _differs("type {}, wanted {}", _type_name(got), _type_name(wanted))
    if got.shape != wanted.shape:
        return _differs("shape {}, wanted {}", list(got.shape), list(wanted.shape))
    if wanted.dtype.name in _BY_TYPE:
        coarsest = max(_BY_TYPE[wanted.dtype.name], _BY_TYPE[_COMPUTES_IN[precision]], key=_size)
        return _floats(got.astype(np.float64), wanted.astype(np.float64), coarsest)
    wrong = np.asarray(got != wanted)
    return Comparison(_worst(wrong, wrong, got, wanted) if wrong.any() else None)


def _size(tolerance: Tolerance) -> float:
    return tolerance.element


def _sequences(got: list[Any], wanted: list[Any], precision: Precision) -> Comparison:
    if len(got) != len(wanted):
        return _differs("a sequence of {}, wanted {}", len(got), len(wanted))
    items = [compare(a, b, precision) for a, b in zip(got, wanted, strict=True)]
    for index, item in enumerate(items):
        if item.difference:
            return Comparison(f"item {index}: {item.difference}", item.used, item.structural)
    return Comparison(used=max((item.used for item in items), default=0.0))


def _floats(got: Array, wanted: Array, tolerance: Tolerance) -> Comparison:
    finite = np.isfinite(wanted)
    same_special = (got == wanted) | (np.isnan(got) & np.isnan(wanted))
    misplaced = np.asarray(np.where(finite, ~np.isfinite(got), ~same_special))
    if misplaced.any():
        return Comparison(_worst(misplaced, misplaced, got, wanted))
    size = np.abs(np.where(finite, wanted, 0))
    error = np.abs(np.where(finite, got, 0) - np.where(finite, wanted, 0))
    if not error.any():
        return Comparison()
    # The median, because one masked logit of -1e9 would let a mean or a maximum hide the rest.
    typical = np.median(size[size > 0]) if size.any() else _RESIDUE
    allowed = tolerance.element * (size + typical)
    share = np.asarray(error / allowed)
    if share.max() > 1:
        limit = allowed[np.unravel_index(share.argmax(), share.shape)]
        text = f"{_worst(share > 1, share, got, wanted)}, allowed ±{limit:.2g}"
        return Comparison(text, float(share.max()))
    scale = max(size.max(), typical)
    overall = np.linalg.norm(error / scale) / np.linalg.norm(np.maximum(size, typical) / scale)
    used = float(max(share.max(), overall / tolerance.whole))
    text = f"relative error {overall:.2g} over the whole tensor, allowed {tolerance.whole:.2g}"
    return Comparison(text if used > 1 else None, used)


_RESIDUE = 1e-3
"""Stands for the typical size of a tensor that should be all zeros."""


def _worst(wrong: Array, badness: Array, got: Array, wanted: Array) -> str:
    index = np.unravel_index(badness.argmax(), badness.shape)
    shown = [
        f"{v:.9g}" if isinstance(v, float) else repr(v)
        for v in (got.item(index), wanted.item(index))
    ]
    return (
        f"{int(wrong.sum())} of {wrong.size} elements differ; at {[int(i) for i in index]} "
        f"got {shown[0]}, wanted {shown[1]}"
    )


def _differs(template: str, *values: object) -> Comparison:
    return Comparison(template.format(*values), structural=True)


def _type_name(array: Array) -> str:
    return "string" if array.dtype.kind in "OUS" else array.dtype.name


def _kind(value: Any) -> str:
    kinds = {type(None): "nothing", list: "a sequence", dict: "a map"}
    return kinds.get(type(value), "a tensor")
