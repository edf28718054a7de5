"""Derives a pattern's near misses: small changes after which its usual fusion would be wrong.

A pattern is an expression of `Term`s for a subgraph that optimizers rewrite. Each mutation has a
label, which is part of the case's id. A number after the label says where the mutation applies.

- `swapped`: a binary operator's operands change places.
- `sibling`: a binary operator becomes its counterpart, such as Sub for Add.
- `widened`, `stacked`: a constant gets leading axes, which the result then has too.
- `relayed`: every input passes through a Cast that does nothing. `hoisted` lists those Casts first.
- `frozen`: an input becomes a weight.
- `number`: a number gets another value.
- `exposed`: an inner result is an output too.
- `stranger`: one use of a repeated input reads another input instead.
- `flattened`: the reductions drop their axes.
- `thinned`: the inputs' last axis has size 1.
- `scalar`: the inputs are scalars, and the numbers are vectors of one element.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from epcheck.suites.builder.values import Shape
from epcheck.suites.edge.patterns.expression import CASE_TYPE, Term, sorted_terms

Mutations = Iterator[tuple[str, Callable[[], object]]]
"""Labels, each with the function that applies the mutation."""

_SIBLINGS = {"Add": "Sub", "Sub": "Add", "Mul": "Div", "Div": "Mul", "Max": "Min", "Min": "Max"}
_BINARY_OPS = {*_SIBLINGS, "Pow"}
_ANY_RANK_OPS = _BINARY_OPS | {"Sqrt", "Erf", "Tanh", "Sigmoid", "Relu", "Neg", "Exp", "Softmax"}
_ANY_RANK_OPS |= {"Log", "Clip", "Cast", "Reciprocal", "Abs", "ReduceMean", "ReduceSum", "Gelu"}
_REDUCTIONS = {"ReduceMean", "ReduceSum", "ReduceMax"}
_WIDENED_RANK = 5


def mutations(results: list[Term]) -> Mutations:
    """Yields the mutations that apply to an expression. Each changes these very terms in place."""
    terms = sorted_terms(results)
    nodes = [term for term in terms if term.is_node]
    binary = [node for node in nodes if node.op in _BINARY_OPS]
    inputs = [term for term in terms if term.op == "input"]
    static_inputs = [term for term in inputs if not term.second_shape]
    yield from _binary_mutations(binary, terms)
    yield "relayed", partial(_cast_inputs, nodes)
    if binary and len(inputs) > 1:
        yield "hoisted", partial(_cast_inputs_first, nodes)
    if len(static_inputs) > 1:
        for index, term in enumerate(static_inputs):
            yield f"frozen{index}", partial(setattr, term, "op", "weight")
    for index, term in enumerate(term for term in terms if term.op == "number"):
        other = term.value + 1 if term.value == round(term.value) else term.value * 1.25
        yield f"number{index}", partial(setattr, term, "value", other)
    for index, node in enumerate(node for node in nodes if node not in results):
        yield f"exposed{index}", partial(results.append, node)
    uses = _input_uses(nodes)
    for index, (node, position, source) in enumerate(uses):
        if sum(other_source is source for _, _, other_source in uses) > 1:
            yield f"stranger{index}", partial(_read_another_input, node, position, source)
    yield from _shape_mutations(terms, static_inputs, {node.op for node in nodes})


def _binary_mutations(binary: Sequence[Term], terms: Sequence[Term]) -> Mutations:
    """Yields the mutations of each binary node, and of its constant operand."""
    for index, node in enumerate(binary):
        if node.operands[0] is not node.operands[1] and node.op != "Pow":
            yield f"swapped{index}", node.operands.reverse
        if node.op in _SIBLINGS:
            yield f"sibling{index}", partial(setattr, node, "op", _SIBLINGS[node.op])
        constants = [term for term in node.operands if term and term.op in ("number", "weight")]
        if constants and _takes_any_rank(node, terms):
            yield f"widened{index}", partial(_widen, constants[0], 1 + index % 2)
            yield f"stacked{index}", partial(_widen, constants[0], 2 - index % 2)


def _shape_mutations(terms: Sequence[Term], inputs: Sequence[Term], ops: set[str]) -> Mutations:
    """Yields shapes that broadcasting allows, though a fused kernel expects the usual ones."""
    if not ops <= _ANY_RANK_OPS | _REDUCTIONS or not ops & _BINARY_OPS:
        return
    reductions = [term for term in terms if term.op in _REDUCTIONS]
    numbers = [term for term in terms if term.op == "number"]
    if reductions and not any("keepdims" in term.named for term in reductions):
        yield "flattened", partial(_drop_reduced_axes, reductions, inputs)
    if any(term.op == "weight" for term in terms):
        yield "thinned", partial(_reshape, inputs, lambda shape: (*shape[:-1], 1))
    elif numbers and not reductions and not ops & {"Clip", "Softmax"}:
        yield "scalar", partial(_make_inputs_scalar, numbers, inputs)


def _takes_any_rank(node: Term, terms: Sequence[Term]) -> bool:
    """True if the node, and every node that depends on it, stays valid with more axes."""
    consumers = [term for term in terms if node in term.operands]
    return node.op in _ANY_RANK_OPS and all(_takes_any_rank(term, terms) for term in consumers)


def _input_uses(nodes: Sequence[Term]) -> list[tuple[Term, int, Term]]:
    """Lists each read of a graph input: the node, the operand's position, and the input."""
    uses = []
    for node in nodes:
        for position, operand in enumerate(node.operands):
            if operand and operand.op == "input":
                uses.append((node, position, operand))
    return uses


def _cast_inputs(nodes: Sequence[Term]) -> list[Term]:
    """Passes each input through a Cast to its own type, and returns the Casts.

    Exporters leave such Casts, and their removal rewires the graph.
    """
    casts: dict[Term, Term] = {}
    for node, position, source in _input_uses(nodes):
        cast = source.then("Cast", to=source.data.dtype or CASE_TYPE)
        node.operands[position] = casts.setdefault(source, cast)
    return list(casts.values())


def _cast_inputs_first(nodes: Sequence[Term]) -> None:
    """Like `_cast_inputs`, with the Casts first in the file.

    An optimizer's rules meet the nodes in the order of the file, or its reverse.
    """
    nodes[0].preceded_by = _cast_inputs(nodes)


def _read_another_input(node: Term, position: int, source: Term) -> None:
    """Replaces one operand with a new input, which has the same shape and other values."""
    node.operands[position] = replace(source)


def _reshape(leaves: Sequence[Term], change: Callable[[Shape], Shape]) -> None:
    for leaf in leaves:
        leaf.data = replace(leaf.data, shape=change(leaf.data.shape))


def _drop_reduced_axes(reductions: Sequence[Term], inputs: Sequence[Term]) -> None:
    """Sets `keepdims=0`, and makes all sizes equal, so the result broadcasts along other axes."""
    _reshape(inputs, lambda shape: shape[-1:] * len(shape))
    for reduction in reductions:
        reduction.named["keepdims"] = 0


def _make_inputs_scalar(numbers: Sequence[Term], inputs: Sequence[Term]) -> None:
    """Makes the inputs scalars, and the numbers vectors of one element.

    An optimizer takes such a vector for a scalar, but here it adds an axis to the result.
    """
    _reshape(inputs, lambda _: ())
    _reshape(numbers, lambda _: (1,))


def _widen(constant: Term, size: int) -> None:
    """Adds leading axes to a constant. The first has that size, and the others have size 1."""
    _reshape([constant], lambda shape: (size, *[1] * (_WIDENED_RANK - 1 - len(shape)), *shape))
