"""The notation in which the edge suite writes patterns: subgraphs that optimizers rewrite.

A pattern is a function that returns an expression of `Term`s, such as this one:

    (fed(2, 4) @ weight(4, 3)).then("Relu")

Unlike a graph, an expression has no fixed type or opset, and is easy to mutate into a near miss.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from epcheck.suites.builder.values import Array, Constraint, RandomOperand, Shape

T = TypeVar("T")
CASE_TYPE = "case type"
"""As the `to` of a Cast: the type that the case runs the pattern in."""
_SCALAR = RandomOperand(())


@dataclass(eq=False)
class Term:
    """A node of an expression, or a leaf. Python's arithmetic operators add nodes.

    `op` is an ONNX operator, or else one of these: `input`; `weight`, a random initializer;
    `number`, a constant in the case's type; `literal`, an array that is used as it is; `part`, a
    later result of the node that is its operand.
    """

    op: str
    operands: list["Term | None"] = field(default_factory=list)
    named: dict[str, Any] = field(default_factory=dict)
    """The node's attributes. One that the opset has as an input becomes a constant input."""
    data: RandomOperand = _SCALAR
    """The shape and type of a leaf."""
    value: Any = None
    """The value of a number or a literal, or the index of a part."""
    output_count: int = 1
    second_shape: Shape | None = None
    """An input's shape in every second run."""
    declared_shape: Shape | None = None
    """The shape that the graph declares for this output. By default it declares only the rank."""
    preceded_by: list["Term"] = field(default_factory=list)
    """Terms that come before this one in the graph, though they are not its operands."""

    @property
    def is_node(self) -> bool:
        return not self.op.islower()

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
        """Applies an operator, with this term as the first operand."""
        return apply(op, self, *others, **named)

    def parts(self, count: int) -> list["Term"]:
        """Gives this node `count` results, and returns a term for each."""
        self.output_count = count
        return [self, *(Term("part", [self], value=index) for index in range(1, count))]


def apply(op: str, *operands: Term | float | Array | None, **named: Any) -> Term:
    """Makes an operator's node.

    A Python number takes the case's type, and may be mutated. An array stays as it is, and None
    leaves out an optional input.
    """
    terms: list[Term | None] = []
    for operand in operands:
        if operand is None or isinstance(operand, Term):
            terms.append(operand)
        else:
            kind = "literal" if isinstance(operand, np.ndarray) else "number"
            terms.append(Term(kind, value=operand))
    return Term(op, terms, named)


def fed(*shape: int, constrain: Constraint | None = None, dtype: str | None = None) -> Term:
    """An input of the graph, by default in the case's type. `constrain` makes its values valid."""
    return Term("input", data=RandomOperand(shape, constrain, dtype=dtype))


def varying(shape: Shape, second_shape: Shape) -> Term:
    """An input of the graph that has `second_shape` in every second run."""
    return Term("input", data=RandomOperand(shape), second_shape=second_shape)


def weight(*shape: int, constrain: Constraint | None = None, dtype: str | None = None) -> Term:
    """An initializer with ordinary random values, by default in the case's type."""
    return Term("weight", data=RandomOperand(shape, constrain, ordinary=True, dtype=dtype))


def sorted_terms(results: Sequence[Term]) -> list[Term]:
    """Lists every term that the results need, once, and after its operands."""
    ordered: dict[Term, None] = {}

    def visit(term: Term | None) -> None:
        if term is not None and term not in ordered:
            for operand in (*term.preceded_by, *term.operands):
                visit(operand)
            ordered[term] = None

    for result in results:
        visit(result)
    return list(ordered)


class FormPicker:
    """The `pick` of a pattern: each call returns one of its arguments.

    `form` holds the index to take in each call. By default that is 0, which gives the plain form.
    """

    def __init__(self, form: Sequence[int] = ()) -> None:
        self._form = form
        self.option_counts: list[int] = []
        """The number of options in each call so far."""

    def __call__(self, *options: T) -> T:
        index = len(self.option_counts)
        self.option_counts.append(len(options))
        return options[self._form[index] % len(options) if index < len(self._form) else 0]


MakeExpression = Callable[[FormPicker], Term | Sequence[Term]]


@dataclass(frozen=True)
class Pattern:
    """A pattern's function, with the types and opsets to try it in."""

    make: MakeExpression
    types: tuple[str, ...]
    opsets: tuple[int, ...]
    """Most cases use the first type and the first opset. Each of the others gets one case."""
    has_only_near_misses: bool = False
    """True if the forms are unrelated near misses already. Seed 0 then has only the forms."""

    def results(self, picker: FormPicker) -> list[Term]:
        """Evaluates the pattern in one form, and returns the terms that are the graph's outputs."""
        results = self.make(picker)
        return [results] if isinstance(results, Term) else list(results)


PATTERNS: dict[str, Pattern] = {}
"""By the name of the function, which is part of the case ids."""


def pattern(
    types: str = "float32 float16 float64", opsets: tuple[int, ...] = (18, 13)
) -> Callable[[MakeExpression], MakeExpression]:
    """Registers the decorated function as a pattern, for the space-separated types."""

    def register(make: MakeExpression) -> MakeExpression:
        PATTERNS[make.__name__] = Pattern(make, tuple(types.split()), opsets)
        return make

    return register


def near_misses(
    opset: int = 18, dtype: str = "float32"
) -> Callable[[MakeExpression], MakeExpression]:
    """Registers the decorated function as a pattern whose forms are unrelated near misses."""

    def register(make: MakeExpression) -> MakeExpression:
        PATTERNS[make.__name__] = Pattern(make, (dtype,), (opset,), has_only_near_misses=True)
        return make

    return register
