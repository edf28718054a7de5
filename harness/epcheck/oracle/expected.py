"""What one output should be at one step."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from epcheck.oracle.float_types import Array

MARGIN = 4
"""An element may err by this many times the most that any replica did."""
NAN, PLUS_INFINITY, MINUS_INFINITY = 1, 2, 4


@dataclass(frozen=True)
class ExpectedOutput:
    value: Any = None
    """In the output's own type. None if there is a `doubt`."""
    allowed: Array | None = None
    """Each element's allowed error; infinite where anything goes. None means exact."""
    also: Array | None = None
    """For each element, the non-finite values that honest rounding can reach, as bits."""
    limits: tuple[Array, Array] | None = None
    """The range of the finite values of the elements whose allowed error is infinite."""
    parts: tuple["ExpectedOutput", ...] | None = None
    """The items of a sequence."""
    source: str = "the float64 evaluation"
    doubt: str | None = None
    """Why no value is known."""
    like: Array | None = None
    """With a doubt: an array of the right type and shape, if those are known."""
    bounds: tuple[float, float] | None = None
    """With a doubt: the range that the values must lie in."""
    random: bool = False
    shaky: str | None = None
    """Why a mismatch would prove nothing, though a match counts."""
    flips: bool = False
    """Rounding may flip a step on the way, which takes a few elements far."""
    open_because: str | None = None
    cpu_only: str | None = None
    """An operator that only the CPU provider could evaluate."""
    unordered: tuple[int, str] | None = None
    """An axis along which the order is open, and the output to sort by."""
    computed: "ExpectedOutput | None" = None
    """What the graph gives, if the stored output differs; with a doubt, by the leading source."""


Answer = tuple[dict[str, ExpectedOutput], ...]


def classes(array: Array) -> Array:
    """Which non-finite value each element is, as bits; 0 for a finite one."""
    bits = NAN * np.isnan(array) + PLUS_INFINITY * (array == np.inf)
    return np.asarray(bits + MINUS_INFINITY * (array == -np.inf), np.uint8)


def to_plain(wanted: ExpectedOutput) -> dict[str, Any]:
    plain = {field.name: getattr(wanted, field.name) for field in fields(wanted)}
    if wanted.computed:
        plain["computed"] = to_plain(wanted.computed)
    if wanted.parts:
        plain["parts"] = tuple(map(to_plain, wanted.parts))
    return plain


def from_plain(plain: dict[str, Any]) -> ExpectedOutput:
    wanted = ExpectedOutput(**plain)
    if wanted.computed:
        wanted = replace(wanted, computed=from_plain(plain["computed"]))
    return replace(wanted, parts=tuple(map(from_plain, plain["parts"]))) if wanted.parts else wanted
