"""The choices that make one node of an operator."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from epcheck.suites.builder.attributes import choices_for
from epcheck.suites.builder.schemas import FLOATS, OperatorSchema
from epcheck.suites.builder.values import Random, Shape, number_of, random_for

T = TypeVar("T")

_SIZES = {
    "ones": (1, 1, 3),
    "odd": (3, 5, 7, 9, 17),
    "aligned": (4, 8, 16),
    "deep": (2, 3, 1, 2),
    "long": (2, 1, 2),
    "tiled": (33, 64, 65, 130),
}
_USUAL_SIZES = (2, 3, 4, 5, 6, 8)
_LONG = (2051, 4100)
"""float16 counts exactly up to 2048."""
_RANKS = {"scalar": 0, "vector": 1, "deep": 5, "empty": 3, "long": 2, "tiled": 2, "odd": 3}


@dataclass(frozen=True)
class ShapeKind:
    """The kind of shapes. `empty` and `long` are about one size: the `at`-th that may be so."""

    kind: str = "usual"
    at: int = 0


@dataclass
class NodeChoices:
    """Every choice has a name, so that one can be changed while the others stay.

    As `index` counts up, a choice goes through all its options, in an order of its own.
    """

    signature: OperatorSchema
    dtype: str
    seed: str
    index: int = 0
    form: ShapeKind = ShapeKind()
    shifts: Mapping[str, int] = field(default_factory=dict)
    """Choices that take a later option. `size` stands for all sizes but the fixed ones."""
    varying: bool = False
    """Sizes differ between runs, so no rank may depend on them."""
    dense: bool = False
    """It takes no option that leaves something out or off, so that attributes meet."""
    common: bool = False
    """It keeps to what providers commonly support: one refusal would hide all else in the case."""
    offered: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    """Options that replace the recipe's own, by the choice's name. `size` is all other sizes."""
    asked: dict[str, int] = field(default_factory=dict)
    """The number of options of each choice made, sizes aside."""
    candidates: dict[str, list[str]] = field(default_factory=lambda: {"empty": [], "long": []})

    @property
    def opset(self) -> int:
        return self.signature.opset

    @property
    def op(self) -> str:
        return self.signature.op

    @property
    def is_float(self) -> bool:
        return self.dtype in FLOATS

    def pick(self, name: str, options: Sequence[T]) -> T:
        if self.dense:
            options = [each for each in options if not _is_off(each)] or options
        self.asked[name] = len(options)
        return self._option(name, options, self.shifts.get(name, 0))

    def flip(self, name: str) -> bool:
        return self.pick(name, (False, True))

    def rarely(self, name: str) -> bool:
        return not self.common and self.pick(name, (True, False, False))

    def each(self, name: str, count: int, options: Sequence[T]) -> list[T]:
        """One for each of several axes."""
        self.asked[name] = len(options)
        shift = self.shifts.get(name, 0)
        return [self._option(f"{name}[{at}]", options, shift) for at in range(count)]

    def random(self, name: str) -> Random:
        self.asked[name] = 2
        return random_for(self.seed, self.index, name, self.shifts.get(name, 0))

    def has(self, name: str) -> bool:
        """Whether this version has such an attribute or input."""
        return name in self.signature.attributes or self.signature.place_of(name) is not None

    def setting(self, name: str) -> Any:
        """An attribute that the recipe leaves to chance. None where it is absent."""
        options = choices_for(self.signature, name, self.is_float)
        return self.pick(name, options) if options else None

    def size(self, name: str, empty: bool = True, long: bool = True, fixed: bool = False) -> int:
        """`empty` and `long` say what it may be. A `fixed` one is the same in every run."""
        for kind, may in ("empty", empty), ("long", long):
            if may and name not in self.candidates[kind]:
                self.candidates[kind].append(name)
            if may and self.form == ShapeKind(kind, self.candidates[kind].index(name)):
                return 0 if kind == "empty" else self._option(name, _LONG, 0)
        sizes = _SIZES.get(self.form.kind, _USUAL_SIZES)
        if self.form.kind == "tiled" and not long:
            sizes = _USUAL_SIZES
        sizes = tuple(self.offered.get("size", sizes))
        return self._option(name, sizes, 0 if fixed else self.shifts.get("size", 0))

    def rank(self, least: int = 0, most: int = 6) -> int:
        if "rank" in self.offered:
            return self._option("rank", (least,), 0)
        usual = [min(max(rank, least), most) for rank in (2, 3, 4, 3)]
        rank = _RANKS.get(self.form.kind, self._option("rank", usual, 0))
        return min(max(min(rank, 3) if self.form.kind == "aligned" else rank, least), most)

    def shape(self, least: int = 0, most: int = 6, empty: bool = True) -> Shape:
        return tuple(self.size(f"size{axis}", empty) for axis in range(self.rank(least, most)))

    def axis(self, shape: Shape, filled: bool = False, name: str = "axis") -> int:
        """Perhaps from the back. Of two nodes, one works along an empty or long axis."""
        axes = [axis for axis, size in enumerate(shape) if size or not filled]
        special = [axis for axis in axes if not 0 < shape[axis] < min(_LONG)]
        if special and len(axes) > 1:
            axes = [axis for axis in axes if axis not in special] if self.index % 2 else special
        return self.signed(self.pick(name, axes), len(shape))

    def axes(self, shape: Shape, filled: bool = False) -> list[int]:
        """One or more, in any order."""
        first = self.axis(shape, filled, "axes")
        others = [
            self.signed(int(axis), len(shape))
            for axis in self.random("axis order").permutation(len(shape))
            if axis != first % len(shape) and (shape[axis] or not filled)
        ]
        return [first, *others[: self.pick("axis count", (0, 0, 1, 2))]]

    def signed(self, axis: int, rank: int) -> int:
        """Most operators count from the back only since opset 11."""
        return axis - rank if self.opset >= 11 and self.flip("from the back") else axis

    def narrowed(self, shape: Shape, name: str) -> Shape:
        """A shape that broadcasts to `shape`."""
        how = self.pick(name, ("same", "suffix", "ones", "last", "scalar", "one", "column"))
        ones = self.each(f"{name} ones", len(shape), (False, True))
        return {
            "same": shape,
            "suffix": shape[1:],
            "ones": tuple(1 if one else size for one, size in zip(ones, shape, strict=True)),
            "last": shape[-1:],
            "scalar": (),
            "one": (1,) * len(shape),
            "column": (*shape[:-1], 1)[: len(shape)],
        }[how]

    def _option(self, name: str, options: Sequence[T], shift: int) -> T:
        options = self.offered.get(name.partition("[")[0], options)
        block, at = divmod(self.index, len(options))
        order = sorted(range(len(options)), key=lambda i: number_of(self.seed, name, block, i))
        return options[order[(at + shift) % len(options)]]


def _is_off(option: object) -> bool:
    return option is None or (isinstance(option, int) and not option)
