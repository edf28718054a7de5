"""A pattern as an expression, which can be twisted before it becomes a graph."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from epcheck.suites.builder.values import Array, RandomOperand, Shape, Within

T = TypeVar("T")
_SCALAR = RandomOperand(())


@dataclass(eq=False)
class Term:
    """An operator's result, or a leaf: `input`, `weight`, `number`, `literal` or `part`."""

    op: str
    operands: list["Term | None"] = field(default_factory=list)
    named: dict[str, Any] = field(default_factory=dict)
    """Attributes, or in some opsets inputs."""
    data: RandomOperand = _SCALAR
    value: Any = None
    outputs: int = 1
    resized: Shape | None = None
    """An input's shape in every second run."""
    stated: Shape | None = None
    """The sizes that a result declares."""
    after: list["Term"] = field(default_factory=list)
    """What stands before it in the graph, though it is no operand."""

    @property
    def is_leaf(self) -> bool:
        return self.op.islower()

    def __add__(self, other: "Term | float") -> "Term":
        return apply("Add", self, other)

    def __radd__(self, other: float) -> "Term":
        return apply("Add", other, self)

    def __sub__(self, other: "Term | float") -> "Term":
        return apply("Sub", self, other)

    def __rsub__(self, other: float) -> "Term":
        return apply("Sub", other, self)

    def __mul__(self, other: "Term | float") -> "Term":
        return apply("Mul", self, other)

    def __rmul__(self, other: float) -> "Term":
        return apply("Mul", other, self)

    def __truediv__(self, other: "Term | float") -> "Term":
        return apply("Div", self, other)

    def __rtruediv__(self, other: float) -> "Term":
        return apply("Div", other, self)

    def __pow__(self, other: float) -> "Term":
        return apply("Pow", self, other)

    def __matmul__(self, other: "Term") -> "Term":
        return apply("MatMul", self, other)

    def then(self, op: str, *others: "Term | float | Array | None", **named: Any) -> "Term":
        return apply(op, self, *others, **named)

    def parts(self, count: int) -> list["Term"]:
        """The results of an operator that has several."""
        self.outputs = count
        return [self, *(Term("part", [self], value=at) for at in range(1, count))]


def apply(op: str, *operands: Term | float | Array | None, **named: Any) -> Term:
    """A Python number takes the pattern's type, and may be twisted. An array stays as it is."""
    terms = [
        each
        if each is None or isinstance(each, Term)
        else Term("literal" if isinstance(each, np.ndarray) else "number", value=each)
        for each in operands
    ]
    return Term(op, terms, named)


def fed(*shape: int, within: Within | None = None, dtype: str | None = None) -> Term:
    return Term("input", data=RandomOperand(shape, within, dtype=dtype))


def varying(shape: Shape, resized: Shape) -> Term:
    return Term("input", data=RandomOperand(shape), resized=resized)


def weight(*shape: int, within: Within | None = None, dtype: str | None = None) -> Term:
    return Term("weight", data=RandomOperand(shape, within, True, dtype))


def terms_of(results: Sequence[Term]) -> list[Term]:
    """Each once, after its operands."""
    found: dict[Term, None] = {}

    def visit(term: Term | None) -> None:
        if term is not None and term not in found:
            for operand in (*term.after, *term.operands):
                visit(operand)
            found[term] = None

    for result in results:
        visit(result)
    return list(found)


class Choices:
    """The options that one form of a pattern takes. The first of each make the plain form."""

    def __init__(self, taken: Sequence[int] = ()) -> None:
        self._taken = taken
        self.counts: list[int] = []

    def __call__(self, *options: T) -> T:
        at = len(self.counts)
        self.counts.append(len(options))
        return options[self._taken[at] % len(options) if at < len(self._taken) else 0]


Make = Callable[[Choices], Term | Sequence[Term]]


@dataclass(frozen=True)
class Pattern:
    make: Make
    types: tuple[str, ...]
    opsets: tuple[int, ...]
    """The first of each is the usual one."""
    assorted: bool = False
    """Its forms are near misses already, and unlike each other, so the fixed set has only those."""

    def results(self, choices: Choices) -> list[Term]:
        made = self.make(choices)
        return [made] if isinstance(made, Term) else list(made)


PATTERNS: dict[str, Pattern] = {}


def pattern(
    types: str = "float32 float16 float64", opsets: tuple[int, ...] = (18, 13)
) -> Callable[[Make], Make]:
    def enter(make: Make) -> Make:
        PATTERNS[make.__name__] = Pattern(make, tuple(types.split()), opsets)
        return make

    return enter


def assortment(opset: int = 18, dtype: str = "float32") -> Callable[[Make], Make]:
    def enter(make: Make) -> Make:
        PATTERNS[make.__name__] = Pattern(make, (dtype,), (opset,), assorted=True)
        return make

    return enter
