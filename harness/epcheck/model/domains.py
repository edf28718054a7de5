"""The values that a generated tensor may take."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Axis:
    """A size that is known only at each step: that of an input's axis, plus a constant."""

    input: str
    axis: int
    plus: int = 0


Extent = int | Axis


@dataclass(frozen=True)
class Normal:
    mean: float
    deviation: float


@dataclass(frozen=True)
class Uniform:
    """Anything from `low` to `high`, both included."""

    low: float
    high: float


@dataclass(frozen=True)
class Fixed:
    """These values in row-major order, or one value everywhere."""

    values: tuple[float | str, ...]


@dataclass(frozen=True)
class Indices:
    """Whole numbers from `start`, below every one of `sizes`."""

    sizes: tuple[Extent, ...]
    start: int = 0


@dataclass(frozen=True)
class Lengths:
    """The lengths of sequences that are padded to `longest`."""

    longest: Extent


@dataclass(frozen=True)
class Parts:
    """Sizes that add up to `whole`."""

    whole: Extent


@dataclass(frozen=True)
class Extents:
    """A shape, with one size for each element."""

    sizes: tuple[Extent, ...]


@dataclass(frozen=True)
class Mask:
    """Rows of ones, then zeros for the padding."""


@dataclass(frozen=True)
class NonZero:
    """Safe to divide by."""


Domain = Normal | Uniform | Fixed | Indices | Lengths | Parts | Extents | Mask | NonZero
