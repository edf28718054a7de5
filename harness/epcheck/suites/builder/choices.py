"""Makes the seeded choices for one node: its rank, sizes, axes and attributes.

A recipe asks for each choice by name. The name is part of the choice's seed, so one choice can
change while the others stay, and renaming a choice changes the generated models.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from epcheck.suites.builder.attributes import attribute_options
from epcheck.suites.builder.schemas import FLOATS, OperatorSchema
from epcheck.suites.builder.values import Random, Shape, seeded_random, stable_hash

T = TypeVar("T")

_SIZES_BY_KIND = {
    "ones": (1, 1, 3),
    "odd": (3, 5, 7, 9, 17),
    "aligned": (4, 8, 16),
    "deep": (2, 3, 1, 2),
    "long": (2, 1, 2),
    "tiled": (33, 64, 65, 130),
}
_RANK_BY_KIND = {"scalar": 0, "vector": 1, "deep": 5, "empty": 3, "long": 2, "tiled": 2, "odd": 3}
_USUAL_SIZES = (2, 3, 4, 5, 6, 8)
_LONG_SIZES = (2051, 4100)
"""Both are past 2048, up to which float16 counts exactly."""


@dataclass(frozen=True)
class ShapeKind:
    """The kind of shapes that a node gets, such as `scalar`, `odd` or `empty`."""

    name: str = "usual"
    index: int = 0
    """For `empty` and `long`: which of the sizes that may be so is made empty or long."""


@dataclass
class NodeChoices:
    """The source of every choice for one node. The same fields always give the same choices."""

    schema: OperatorSchema
    dtype: str
    seed: str
    index: int = 0
    """The node's number in a series. As it counts up, each choice goes through all its options."""
    shape_kind: ShapeKind = ShapeKind()
    shifts: Mapping[str, int] = field(default_factory=dict)
    """By a choice's name, how many options to skip. `size` shifts every size that isn't fixed."""
    varying: bool = False
    """True if sizes differ between runs, so that no rank may depend on them."""
    dense: bool = False
    """True to avoid the options None, False and 0, so that many attributes are set at once."""
    common: bool = False
    """True to keep to what providers commonly support: a refusal would hide the rest of a case."""
    overrides: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    """By a choice's name, options that replace the recipe's. `size` covers all other sizes."""
    option_counts: dict[str, int] = field(default_factory=dict)
    """Records the choices made so far, except sizes and ranks, and how many options each had."""
    eligible_sizes: dict[str, list[str]] = field(default_factory=lambda: {"empty": [], "long": []})
    """Records the names of the sizes so far that may be empty, and of those that may be long."""

    @property
    def opset(self) -> int:
        return self.schema.opset

    @property
    def op(self) -> str:
        return self.schema.op

    @property
    def is_float(self) -> bool:
        return self.dtype in FLOATS

    def pick(self, name: str, options: Sequence[T]) -> T:
        """Chooses one of the options. An option that is listed twice is chosen twice as often."""
        if self.dense:
            options = [option for option in options if not is_off(option)] or options
        self.option_counts[name] = len(options)
        return self._select(name, options, self.shifts.get(name, 0))

    def flip(self, name: str) -> bool:
        """Chooses True for half of the nodes."""
        return self.pick(name, (False, True))

    def rarely(self, name: str) -> bool:
        """Chooses True for a third of the nodes, and never under `common`."""
        return not self.common and self.pick(name, (True, False, False))

    def picks(self, name: str, count: int, options: Sequence[T]) -> list[T]:
        """Chooses `count` options independently, such as one for each axis."""
        self.option_counts[name] = len(options)
        shift = self.shifts.get(name, 0)
        return [self._select(f"{name}[{index}]", options, shift) for index in range(count)]

    def random(self, name: str) -> Random:
        """A random generator, for a choice that has no short list of options."""
        self.option_counts[name] = 2
        return seeded_random(self.seed, self.index, name, self.shifts.get(name, 0))

    def has(self, name: str) -> bool:
        """True if this version of the operator has an attribute or input of that name."""
        return name in self.schema.attributes or self.schema.input_index(name) is not None

    def attribute(self, name: str) -> Any:
        """Chooses a value for an attribute that no shape constrains. None leaves it out."""
        options = attribute_options(self.schema, name, self.is_float)
        return self.pick(name, options) if options else None

    def size(self, name: str, *, empty: bool = True, long: bool = True, fixed: bool = False) -> int:
        """Chooses the size of an axis.

        `empty` and `long` say whether the shape kind may make this size 0, or large. A `fixed` size
        is the same in every run.
        """
        for kind, allowed in ("empty", empty), ("long", long):
            if not allowed:
                continue
            eligible = self.eligible_sizes[kind]
            if name not in eligible:
                eligible.append(name)
            if self.shape_kind == ShapeKind(kind, eligible.index(name)):
                return 0 if kind == "empty" else self._select(name, _LONG_SIZES)
        sizes = _SIZES_BY_KIND.get(self.shape_kind.name, _USUAL_SIZES)
        if self.shape_kind.name == "tiled" and not long:
            sizes = _USUAL_SIZES
        sizes = tuple(self.overrides.get("size", sizes))
        shift = 0 if fixed else self.shifts.get("size", 0)
        return self._select(name, sizes, shift)

    def small_size(self, name: str, *, fixed: bool = False) -> int:
        """Chooses a size that is never empty and never long."""
        return self.size(name, empty=False, long=False, fixed=fixed)

    def rank(self, least: int = 0, most: int = 6) -> int:
        """Chooses a rank that suits the shape kind, within the bounds unless it is overridden."""
        if "rank" in self.overrides:
            return self._select("rank", (least,))
        rank = _RANK_BY_KIND.get(self.shape_kind.name, self._select("rank", (2, 3, 4, 3)))
        if self.shape_kind.name == "aligned":
            rank = min(rank, 3)
        return min(max(rank, least), most)

    def shape(self, min_rank: int = 0, max_rank: int = 6, *, empty: bool = True) -> Shape:
        """Chooses a shape. `empty` says whether one of its sizes may be 0."""
        rank = self.rank(min_rank, max_rank)
        return tuple(self.size(f"size{axis}", empty=empty) for axis in range(rank))

    def axis(self, shape: Shape, *, nonempty: bool = False, name: str = "axis") -> int:
        """Chooses an axis of the shape, perhaps as a negative number.

        If the shape has an empty or long axis, half of the nodes work along it, and half avoid it.
        """
        axes = [axis for axis, size in enumerate(shape) if size or not nonempty]
        special = [axis for axis in axes if not 0 < shape[axis] < min(_LONG_SIZES)]
        if special and len(axes) > 1:
            axes = [axis for axis in axes if axis not in special] if self.index % 2 else special
        return self.maybe_negative(self.pick(name, axes), len(shape))

    def axes(self, shape: Shape, *, nonempty: bool = False) -> list[int]:
        """Chooses one to three different axes of the shape, in any order."""
        first = self.axis(shape, nonempty=nonempty, name="axes")
        others = [
            self.maybe_negative(int(axis), len(shape))
            for axis in self.random("axis order").permutation(len(shape))
            if axis != first % len(shape) and (shape[axis] or not nonempty)
        ]
        return [first, *others[: self.pick("axis count", (0, 0, 1, 2))]]

    def maybe_negative(self, axis: int, rank: int) -> int:
        """Chooses whether to count an axis from the back, as most operators can since opset 11."""
        return axis - rank if self.opset >= 11 and self.flip("from the back") else axis

    def broadcastable(self, shape: Shape, name: str) -> Shape:
        """Chooses a shape that broadcasts to `shape`."""
        kind = self.pick(name, ("same", "suffix", "ones", "last", "scalar", "one", "column"))
        ones = self.picks(f"{name} ones", len(shape), (False, True))
        return {
            "same": shape,
            "suffix": shape[1:],
            "ones": tuple(1 if one else size for one, size in zip(ones, shape, strict=True)),
            "last": shape[-1:],
            "scalar": (),
            "one": (1,) * len(shape),
            "column": (*shape[:-1], 1)[: len(shape)],
        }[kind]

    def _select(self, name: str, options: Sequence[T], shift: int = 0) -> T:
        """Takes this node's option. Each cycle through the options has its own shuffled order."""
        options = self.overrides.get(name.partition("[")[0], options)
        cycle, position = divmod(self.index, len(options))
        order = sorted(range(len(options)), key=lambda i: stable_hash(self.seed, name, cycle, i))
        return options[order[(position + shift) % len(options)]]


def is_off(option: object) -> bool:
    """True for None, False and the integer 0, which leave something out or turn it off."""
    return option is None or (isinstance(option, int) and not option)
