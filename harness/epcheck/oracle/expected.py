"""The oracle's result: the right value of one output in one run, and its tolerance."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from epcheck.oracle.float_types import Array

_NAN, _PLUS_INFINITY, _MINUS_INFINITY = 1, 2, 4


@dataclass(frozen=True)
class ExpectedOutput:
    """What one output should be in one run, and how far that can be relied on."""

    value: Any = None
    """The right value, in the output's own type. None if it is unknown."""
    allowed: Array | None = None
    """Each element's tolerance, which is infinite where any value is right. None means exact."""
    noisy: bool = False
    """True in a deep model whose rounding errors are so large that a wrong node could hide."""
    distance: float | None = None
    """For a noisy tensor, how far it may be from `value`, as the norm of its judged elements."""
    stored: Any = None
    """The stored output, if it agrees with `value`."""
    also: Array | None = None
    """The non-finite values that rounding can give each element, as `non_finite_flags`."""
    limits: tuple[Array, Array] | None = None
    """The range of the finite values of the elements whose tolerance is infinite."""
    parts: tuple["ExpectedOutput", ...] | None = None
    """The expected items, if the output is a sequence."""
    source: str = "the float64 evaluation"
    """Where the value comes from, for messages."""
    doubt: str | None = None
    """Why the value is unknown, if it is."""
    like: Array | None = None
    """For an unknown value: an array of the right type and shape, if those are known."""
    bounds: tuple[float, float] | None = None
    """For an unknown value: the range that its elements must lie in."""
    random: bool = False
    """True if the output depends on a random operator."""
    shaky: str | None = None
    """Why a mismatch would prove nothing, though a match counts."""
    flips: bool = False
    """True if rounding may flip a step such as Floor on the way, which moves a few elements far."""
    open_because: str | None = None
    """Why some elements have an infinite tolerance, such as a choice that the spec leaves open."""
    padded: bool = False
    """True if those elements are padding, of which a pass needn't show anything."""
    cpu_only: str | None = None
    """An operator on the way that only the CPU provider could evaluate."""
    unordered: tuple[int, str] | None = None
    """An axis along which any order is right, and the name of the output to sort by."""
    computed: "ExpectedOutput | None" = None
    """The evaluation's own result, if a stored output overrules it or the evaluators disagree."""
    fast: "ExpectedOutput | None" = None
    """The wider expectation for Winograd and FFT convolutions, if the target may use those."""
    slope_noise: dict[str, Array] | None = None
    """In a `fast` expectation: what `systematic.slope_noise` has found in the replicas."""
    taps: Array | None = None
    """In that of a convolution's own output: what each tap adds to a sample of the elements."""


Answer = tuple[dict[str, ExpectedOutput], ...]
"""For each run, the expected outputs by name."""


@dataclass(frozen=True)
class LayerComparison:
    """How a provider's inner tensor compares with the right one for that node's actual inputs."""

    judged: bool = True
    """False if the right value isn't known."""
    difference: str | None = None
    """The difference in words, or None if the tensor is right."""
    used: float = 0.0
    """The share of the tolerance that the error took."""
    symptom: str = ""
    figures: dict[str, float] = field(default_factory=dict)
    sqnr: float | None = None
    """The ratio of the signal to the node's own error, in dB. None if there is no error."""


def non_finite_flags(array: Array) -> Array:
    """For each element, one bit that says NaN, +inf or -inf, or 0 if the element is finite."""
    flags = _NAN * np.isnan(array) + _PLUS_INFINITY * (array == np.inf)
    return np.asarray(flags + _MINUS_INFINITY * (array == -np.inf), np.uint8)


def to_plain(expected: ExpectedOutput) -> dict[str, Any]:
    """Converts to dicts and tuples, which can cross a worker's pipe and be cached."""
    plain = dict(vars(expected))
    if expected.computed:
        plain["computed"] = to_plain(expected.computed)
    if expected.fast:
        plain["fast"] = to_plain(expected.fast)
    if expected.parts:
        plain["parts"] = tuple(map(to_plain, expected.parts))
    return plain


def from_plain(plain: dict[str, Any]) -> ExpectedOutput:
    """The inverse of `to_plain`."""
    fields = dict(plain)
    if plain["computed"]:
        fields["computed"] = from_plain(plain["computed"])
    if plain["fast"]:
        fields["fast"] = from_plain(plain["fast"])
    if plain["parts"]:
        fields["parts"] = tuple(map(from_plain, plain["parts"]))
    return ExpectedOutput(**fields)
