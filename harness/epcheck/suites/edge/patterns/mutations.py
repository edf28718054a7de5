"""Near misses: one small change to a pattern, after which its fusion would be wrong."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from epcheck.suites.builder.values import Shape
from epcheck.suites.edge.patterns.expression import Term, terms_of

Twist = Callable[[], object]

_SIBLINGS = {"Add": "Sub", "Sub": "Add", "Mul": "Div", "Div": "Mul", "Max": "Min", "Min": "Max"}
_BROADCASTS = {*_SIBLINGS, "Pow"}
_TAKE_ANY_RANK = _BROADCASTS | {"Sqrt", "Erf", "Tanh", "Sigmoid", "Relu", "Neg", "Exp", "Softmax"}
_TAKE_ANY_RANK |= {"Log", "Clip", "Cast", "Reciprocal", "Abs", "ReduceMean", "ReduceSum", "Gelu"}
_REDUCTIONS = {"ReduceMean", "ReduceSum", "ReduceMax"}
_WIDER = 5


def twists(results: list[Term]) -> Iterator[tuple[str, Twist]]:
    """Each changes the terms in place, so they hold for these results only."""
    terms = terms_of(results)
    inner = [term for term in terms if not term.is_leaf]
    binary = [term for term in inner if term.op in _BROADCASTS]
    for at, term in enumerate(binary):
        if term.operands[0] is not term.operands[1] and term.op != "Pow":
            yield f"swapped{at}", term.operands.reverse
        if term.op in _SIBLINGS:
            yield f"sibling{at}", functools.partial(setattr, term, "op", _SIBLINGS[term.op])
        constants = [each for each in term.operands if each and each.op in ("number", "weight")]
        if constants and _takes_any_rank(term, terms):
            yield f"widened{at}", functools.partial(_widen, constants[0], 1 + at % 2)
            yield f"stacked{at}", functools.partial(_widen, constants[0], 2 - at % 2)
    yield from _relays(inner, hoist=bool(binary) and sum(t.op == "input" for t in terms) > 1)
    inputs = [term for term in terms if term.op == "input" and not term.resized]
    for at, term in enumerate(inputs if len(inputs) > 1 else ()):
        yield f"frozen{at}", functools.partial(setattr, term, "op", "weight")
    for at, term in enumerate(term for term in terms if term.op == "number"):
        other = term.value + 1 if term.value == round(term.value) else term.value * 1.25
        yield f"number{at}", functools.partial(setattr, term, "value", other)
    for at, term in enumerate(term for term in inner if term not in results):
        yield f"exposed{at}", functools.partial(results.append, term)
    uses = [
        (t, p) for t in inner for p, each in enumerate(t.operands) if each and each.op == "input"
    ]
    for at, (term, place) in enumerate(uses):
        if sum(t.operands[p] is term.operands[place] for t, p in uses) > 1:
            yield f"stranger{at}", functools.partial(_replace_with_a_copy, term, place)
    yield from _other_shapes(terms, inputs, {term.op for term in inner})


def _relays(inner: Sequence[Term], *, hoist: bool) -> Iterator[tuple[str, Twist]]:
    yield "relayed", functools.partial(_relay_inputs, inner)
    if hoist:
        yield "hoisted", functools.partial(_hoist_relays, inner)


def _other_shapes(
    terms: Sequence[Term], inputs: Sequence[Term], ops: set[str]
) -> Iterator[tuple[str, Twist]]:
    """Where broadcasting lets any shape through, though a fused kernel expects the usual one."""
    reductions = [term for term in terms if term.op in _REDUCTIONS]
    numbers = [term for term in terms if term.op == "number"]
    weighted = any(term.op == "weight" for term in terms)
    if not ops <= _TAKE_ANY_RANK | _REDUCTIONS or not ops & _BROADCASTS:
        return
    if reductions and not any("keepdims" in term.named for term in reductions):
        yield "flattened", functools.partial(_drop_reduced_axes, reductions, inputs)
    if weighted:
        yield "thinned", functools.partial(_reshape, inputs, lambda shape: (*shape[:-1], 1))
    elif numbers and not reductions and not ops & {"Clip", "Softmax"}:
        yield "scalar", functools.partial(_outrank_inputs, numbers, inputs)


def _takes_any_rank(term: Term, terms: Sequence[Term]) -> bool:
    users = [each for each in terms if term in each.operands]
    return term.op in _TAKE_ANY_RANK and all(_takes_any_rank(user, terms) for user in users)


def _relay_inputs(inner: Sequence[Term]) -> list[Term]:
    """Through a Cast that does nothing, as exporters leave them. Its removal rewires the graph."""
    relays: dict[Term, Term] = {}
    for term in inner:
        for place, each in enumerate(term.operands):
            if each and each.op == "input":
                cast = each.then("Cast", to=each.data.dtype or "own")
                term.operands[place] = relays.setdefault(each, cast)
    return list(relays.values())


def _hoist_relays(inner: Sequence[Term]) -> None:
    """Rules meet the nodes in the order of the file, or its reverse."""
    inner[0].after = _relay_inputs(inner)


def _reshape(leaves: Sequence[Term], change: Callable[[Shape], Shape]) -> None:
    for leaf in leaves:
        leaf.data = replace(leaf.data, shape=change(leaf.data.shape))


def _drop_reduced_axes(reductions: Sequence[Term], inputs: Sequence[Term]) -> None:
    """Of a cube, so that what is left still broadcasts, along other axes."""
    _reshape(inputs, lambda shape: shape[-1:] * len(shape))
    for reduction in reductions:
        reduction.named["keepdims"] = 0


def _outrank_inputs(numbers: Sequence[Term], inputs: Sequence[Term]) -> None:
    """A vector of one element passes for a scalar, but it adds an axis to one."""
    _reshape(inputs, lambda _: ())
    _reshape(numbers, lambda _: (1,))


def _widen(constant: Term, size: int) -> None:
    """It adds axes to the result: of size 1, or one that is larger."""
    shape = constant.data.shape
    constant.data = replace(constant.data, shape=(size, *[1] * (_WIDER - 1 - len(shape)), *shape))


def _replace_with_a_copy(term: Term, place: int) -> None:
    operand = term.operands[place]
    term.operands[place] = operand and replace(operand)
