"""Domains: descriptions of the values that a generated tensor may take.

`loading.infer_domains` picks a domain for each input, and `model.random_values` draws from it.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Axis:
    """The size of an input's axis, plus a constant. It is known only once a run's shapes are."""

    input: str
    axis: int
    plus: int = 0


Extent = int | Axis
"""A size: either a constant, or that of an input's axis."""


@dataclass(frozen=True)
class Normal:
    """Normally distributed values."""

    mean: float
    deviation: float


@dataclass(frozen=True)
class Uniform:
    """Uniformly distributed values from `low` to `high`, both included."""

    low: float
    high: float


@dataclass(frozen=True)
class Fixed:
    """The given values in row-major order, or a single value for every element."""

    values: tuple[float | str, ...]


@dataclass(frozen=True)
class Indices:
    """Whole numbers that are at least `start`, and below every one of `sizes`."""

    sizes: tuple[Extent, ...]
    start: int = 0


@dataclass(frozen=True)
class Lengths:
    """The lengths of sequences that are padded to `longest`."""

    longest: Extent


@dataclass(frozen=True)
class Parts:
    """Sizes that add up to `total`, such as those that `Split` takes."""

    total: Extent


@dataclass(frozen=True)
class Extents:
    """The values of a shape tensor: each element is one of `sizes`, in order."""

    sizes: tuple[Extent, ...]


@dataclass(frozen=True)
class Mask:
    """An attention mask: each row is ones, then zeros for the padding."""


@dataclass(frozen=True)
class NonZero:
    """Values that are safe to divide by."""


@dataclass(frozen=True)
class OneOf:
    """Any of the given values, such as the categories that a model knows."""

    values: tuple[float | str, ...]


@dataclass(frozen=True)
class ByColumn:
    """A domain for some indices of the last axis. The other columns get the type's default."""

    columns: tuple[tuple[int, "Domain"], ...]


@dataclass(frozen=True)
class MapKeys:
    """The keys that a map may have. Its values get the type's default."""

    keys: tuple[int | str, ...]


Domain = (Normal | Uniform | Fixed | Indices | Lengths | Parts | Extents | Mask | NonZero) | (
    OneOf | ByColumn | MapKeys
)
