"""The patterns that optimizers fuse or rewrite, their other forms, and their near misses."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from epcheck.suites.builder import schemas
from epcheck.suites.builder.graph import GraphBuilder
from epcheck.suites.builder.values import ORDINARY, Array, fill, number_of, random_for
from epcheck.suites.edge.case_spec import CaseSpec
from epcheck.suites.edge.patterns import (  # noqa: F401
    arithmetic,
    axis_rewrites,
    layers,
    layout,
    quantizers,
    wiring,
)
from epcheck.suites.edge.patterns.expression import PATTERNS, Choices, Pattern, Term, terms_of
from epcheck.suites.edge.patterns.mutations import twists

_ALL_FORMS, _SOME_FORMS = 18, 12
_MOST_OF_A_TWIST = {
    "exposed": 2,
    "stranger": 2,
    "sibling": 1,
    "stacked": 1,
    "widened": 1,
    "frozen": 0,
}
_EXTREME = ("offset", "logits", "ties", "zeros")


def plans(seed: int) -> Iterator[CaseSpec]:
    for name, pattern in PATTERNS.items():
        for label, how in _variants(name, pattern, seed):
            dtype, opset = how.pop("dtype", pattern.types[0]), how.pop("opset", pattern.opsets[0])
            stem = f"fusions/{name}-{opset}-{dtype}-{label}"
            build = functools.partial(_build, pattern, dtype, opset, f"{seed}/{stem}", **how)
            yield CaseSpec(stem, build)


def _variants(name: str, pattern: Pattern, seed: int) -> Iterator[tuple[str, dict[str, Any]]]:
    """The fixed set twists the plain form. Other seeds twist another."""
    pattern.results(counted := Choices())
    forms = _forms(counted.counts, f"{seed}/{name}")
    for form in forms:
        yield "form" + ".".join(map(str, form)) if any(form) else "plain", {"form": form}
    if pattern.assorted and not seed:
        return
    form = forms[seed % len(forms)]
    for dtype in pattern.types[1:]:
        yield "typed", {"form": form, "dtype": dtype}
    for opset in pattern.opsets[1:]:
        yield "opset", {"form": form, "opset": opset}
    yield "extreme", {"form": form, "kinds": _EXTREME}
    results = pattern.results(Choices(form))
    if any(term.op in ("weight", "number") for term in terms_of(results)):
        yield "fed", {"form": form, "constants": "input"}
        yield "overridden", {"form": form, "constants": "overridable", "kinds": (ORDINARY,) * 3}
    labels = sorted((label for label, _ in twists(results)), key=lambda t: number_of(seed, name, t))
    for kind, group in itertools.groupby(sorted(labels, key=_kind), _kind):
        for label in sorted(list(group)[: _MOST_OF_A_TWIST.get(kind)]):
            yield label, {"form": form, "twisted": [label]}
    for pair in _pairs(labels):
        yield "+".join(pair), {"form": form, "twisted": pair}


def _pairs(labels: Sequence[str]) -> list[list[str]]:
    """ONNX Runtime fuses first. Another last operator leaves a near miss to the provider's own
    fusions, and a constant operand lets the fusion meet constant folding."""
    of_kind = {kind: sorted(t for t in labels if _kind(t) == kind) for kind in map(_kind, labels)}
    swaps = of_kind.get("swapped", [])[:-1][:2]
    pairs = [[swap, of_kind["sibling"][-1]] for swap in swaps]
    return pairs + [[frozen, "relayed"] for frozen in of_kind.get("frozen", [])[:1]]


def _kind(label: str) -> str:
    return label.rstrip("0123456789")


def _forms(counts: Sequence[int], seed: str) -> list[tuple[int, ...]]:
    """The plain one, each option alone, and then combinations of them."""
    every = list(itertools.product(*map(range, counts)))
    every.sort(key=lambda form: (min(np.count_nonzero(form), 2), number_of(seed, form)))
    alone = 1 + sum(counts) - len(counts)
    if len(every) <= _ALL_FORMS:
        return sorted(every)
    return sorted(every[: max(_SOME_FORMS, alone + int(math.sqrt(len(every))))])


def _build(
    pattern: Pattern,
    dtype: str,
    opset: int,
    seed: str,
    form: Sequence[int],
    twisted: Sequence[str] = (),
    kinds: Sequence[str] = (ORDINARY,),
    constants: str = "constant",
) -> GraphBuilder:
    results = pattern.results(Choices(form))
    possible = dict(twists(results))
    for label in twisted:
        possible[label]()
    if len(kinds) == 1 and any(term.resized for term in terms_of(results)):
        kinds = [*kinds, *kinds]
    graph = GraphBuilder(opset, len(kinds))
    names: dict[Term | None, str] = {None: ""}
    made: dict[Term | None, list[str]] = {}
    for at, term in enumerate(terms_of(results)):
        if not term.is_leaf:
            made[term] = _node(graph, term, [names[each] for each in term.operands], dtype)
            names[term] = made[term][0]
            continue
        if term.op == "part":
            names[term] = made[term.operands[0]][term.value]
            continue
        values = [_value(term, dtype, kind, run, seed, at) for run, kind in enumerate(kinds)]
        how = {"input": "input", "literal": "constant"}.get(term.op, constants)
        name = "x" if term.op == "input" else term.op
        if how == "constant":
            names[term] = graph.constant(name, values[0])
        else:
            names[term] = (graph.input if how == "input" else graph.overridable)(name, values)
    graph.output(*(names[result] for result in results))
    graph.stated = {names[result]: result.stated for result in results if result.stated}
    return graph


def _value(term: Term, dtype: str, kind: str, run: int, *seed: object) -> Array:
    if term.op == "literal":
        return np.asarray(term.value)
    if term.op == "number":
        return np.full(term.data.shape, term.value + run).astype(dtype)
    data = replace(term.data, shape=term.resized) if term.resized and run % 2 else term.data
    return fill(data, data.dtype or dtype, kind, random_for(*seed, run))


def _node(graph: GraphBuilder, term: Term, inputs: list[str], dtype: str) -> list[str]:
    signature = schemas.signature(term.op, graph.opset)
    attributes = {}
    for name, value in term.named.items():
        if value is not None and name in signature.attributes:
            own = name == "to" and value == "own"
            attributes[name] = schemas.code_of(dtype if own else value) if name == "to" else value
        elif value is not None and (place := signature.place_of(name)) is not None:
            typed = signature.inputs[place].parameter == signature.inputs[0].parameter
            inputs += [""] * (place + 1 - len(inputs))
            inputs[place] = graph.constant(name, np.array(value, dtype if typed else np.int64))
    return graph.node(term.op, inputs, attributes, [term.op.lower()] * term.outputs)
