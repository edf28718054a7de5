"""The edge suite's `fusions` family: subgraphs that optimizers rewrite, and their near misses.

A pattern is a function that returns an expression. Importing a module here registers its patterns:

    @pattern("float32 float16")
    def scaled_product(pick: FormPicker) -> Term:
        y = fed(2, 4) @ weight(4, 3)
        return pick(y * 2, y / 2).then("Softmax", axis=-1)

- `fed(*shape)` is an input of the graph, and `weight(*shape)` a random initializer.
- Python's operators and `x.then("Op", *inputs, **attributes)` add nodes.
- `pick(a, b, ...)` returns one of its arguments. A *form* of the pattern takes one option at each
  `pick`, and the *plain* form takes every first option.
- `@pattern` gives a case to many forms. It also varies one form in type, opset and values, and
  derives its near misses (see `mutations`). `@near_misses` is for ready-made near misses.

The function's name and the positions of its options are in the case ids, and the order of its terms
seeds their values. Changing any of them breaks users' baselines.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from epcheck.suites.builder import schemas
from epcheck.suites.builder.case_spec import CaseSpec
from epcheck.suites.builder.graph import GraphBuilder
from epcheck.suites.builder.values import ORDINARY, Array, fill, seeded_random, stable_hash
from epcheck.suites.edge.patterns import (  # noqa: F401
    arithmetic,
    layers,
    layout,
    quantizers,
    shifted_axes,
    wiring,
)
from epcheck.suites.edge.patterns.expression import (
    CASE_TYPE,
    PATTERNS,
    FormPicker,
    Pattern,
    Term,
    sorted_terms,
)
from epcheck.suites.edge.patterns.mutations import mutations

_ALL_FORMS_UP_TO = 18
_MIN_SAMPLED_FORMS = 12
_MAX_CASES_BY_MUTATION = {
    "exposed": 2,
    "stranger": 2,
    "sibling": 1,
    "stacked": 1,
    "widened": 1,
    "frozen": 0,
}
"""Other kinds of mutation get a case wherever they apply."""


@dataclass(frozen=True)
class _PatternVariant:
    """What one case makes of a pattern."""

    form: tuple[int, ...]
    """The index of the option that each `pick` takes."""
    dtype: str
    opset: int
    mutations: Sequence[str] = ()
    value_kinds: Sequence[str] = (ORDINARY,)
    """The kind of values for each run."""
    weights_as: Literal["constant", "input", "overridable"] = "constant"
    """What the pattern's weights and numbers become in the graph."""


def case_specs(seed: int) -> Iterator[CaseSpec]:
    """Yields a case for each variant of each pattern."""
    for name, pattern in PATTERNS.items():
        for label, variant in _variants(name, pattern, seed):
            case = f"fusions/{name}-{variant.opset}-{variant.dtype}-{label}"
            yield CaseSpec(case, functools.partial(_build, pattern, variant, f"{seed}/{case}"))


def _variants(name: str, pattern: Pattern, seed: int) -> Iterator[tuple[str, _PatternVariant]]:
    """Yields a pattern's forms, then the variations and near misses of one form, with their labels.

    Seed 0 varies the plain form, and other seeds vary the other forms in turn.
    """
    picker = FormPicker()
    pattern.results(picker)
    forms = _forms(picker.option_counts, f"{seed}/{name}")
    dtype, opset = pattern.types[0], pattern.opsets[0]
    for form in forms:
        label = "form" + ".".join(map(str, form)) if any(form) else "plain"
        yield label, _PatternVariant(form, dtype, opset)
    if pattern.has_only_near_misses and seed == 0:
        return
    base = _PatternVariant(forms[seed % len(forms)], dtype, opset)
    for dtype in pattern.types[1:]:
        yield "typed", replace(base, dtype=dtype)
    for opset in pattern.opsets[1:]:
        yield "opset", replace(base, opset=opset)
    yield "extreme", replace(base, value_kinds=("offset", "logits", "ties", "zeros"))
    results = pattern.results(FormPicker(base.form))
    if any(term.op in ("weight", "number") for term in sorted_terms(results)):
        yield "fed", replace(base, weights_as="input")
        yield "overridden", replace(base, weights_as="overridable", value_kinds=(ORDINARY,) * 3)
    for labels in _select_mutations(results, name, seed):
        yield "+".join(labels), replace(base, mutations=labels)


def _forms(option_counts: Sequence[int], seed: str) -> list[tuple[int, ...]]:
    """Selects the forms that get a case, given the number of options at each `pick`.

    If there are too many, these are the plain form, every form that differs from it in one option,
    and a seeded sample of the rest.
    """
    forms = list(itertools.product(*map(range, option_counts)))
    if len(forms) <= _ALL_FORMS_UP_TO:
        return forms
    forms.sort(key=lambda form: (min(np.count_nonzero(form), 2), stable_hash(seed, form)))
    nearly_plain = 1 + sum(option_counts) - len(option_counts)
    return sorted(forms[: max(_MIN_SAMPLED_FORMS, nearly_plain + int(math.sqrt(len(forms))))])


def _select_mutations(results: list[Term], name: str, seed: int) -> Iterator[list[str]]:
    """Yields the labels of the one or two mutations of each near miss that gets a case."""
    by_kind: dict[str, list[str]] = {}
    for label in sorted(label for label, _ in mutations(results)):
        by_kind.setdefault(label.rstrip("0123456789"), []).append(label)
    for kind, labels in sorted(by_kind.items()):
        shuffled = sorted(labels, key=lambda label: stable_hash(seed, name, label))
        for label in sorted(shuffled[: _MAX_CASES_BY_MUTATION.get(kind)]):
            yield [label]
    # ONNX Runtime fuses first. With another last operator, it leaves the near miss to the
    # provider's own fusions.
    for swapped in by_kind.get("swapped", [])[:-1][:2]:
        yield [swapped, by_kind["sibling"][-1]]
    # With a constant operand, the fusion meets constant folding.
    if "frozen" in by_kind:
        yield [by_kind["frozen"][0], "relayed"]


def _build(pattern: Pattern, variant: _PatternVariant, seed: str) -> GraphBuilder:
    """Evaluates the pattern, applies the variant's mutations, and turns the terms into a graph."""
    results = pattern.results(FormPicker(variant.form))
    mutate = dict(mutations(results))
    for label in variant.mutations:
        mutate[label]()
    return _graph_of_variant(results, variant, seed)


def graph_of(results: Sequence[Term], dtype: str, opset: int, seed: str) -> GraphBuilder:
    """Turns the terms into a graph with constant weights, and one run of ordinary values."""
    return _graph_of_variant(results, _PatternVariant((), dtype, opset), seed)


def _graph_of_variant(results: Sequence[Term], variant: _PatternVariant, seed: str) -> GraphBuilder:
    terms, kinds = sorted_terms(results), variant.value_kinds
    if len(kinds) == 1 and any(term.second_shape for term in terms):
        kinds = [*kinds, *kinds]
    graph = GraphBuilder(variant.opset, runs=len(kinds))
    names: dict[Term | None, list[str]] = {None: [""]}  # the names of each term's results
    for index, term in enumerate(terms):
        if term.is_node:
            inputs = [names[operand][0] for operand in term.operands]
            names[term] = _add_node(graph, term, inputs, variant.dtype)
            if "." in term.op and term.declared_shape:  # ONNX infers nothing in other domains
                graph.declare_shape(names[term][0], variant.dtype, term.declared_shape)
        elif term.op == "part":
            names[term] = [names[term.operands[0]][term.value]]
        else:
            values = [
                _leaf_value(term, variant.dtype, kind, run, seed, index)
                for run, kind in enumerate(kinds)
            ]
            names[term] = [_add_leaf(graph, term, values, variant.weights_as)]
    for result in results:
        graph.output(names[result][0])
        if result.declared_shape:
            graph.declared_shapes[names[result][0]] = result.declared_shape
    return graph


def _leaf_value(term: Term, dtype: str, kind: str, run: int, *seed: object) -> Array:
    """The value of a leaf in one run. A number grows by 1 with each run."""
    if term.op == "literal":
        return np.asarray(term.value)
    if term.op == "number":
        return np.full(term.data.shape, term.value + run).astype(dtype)
    data = term.data
    if term.second_shape and run % 2:
        data = replace(data, shape=term.second_shape)
    return fill(data, data.dtype or dtype, kind, seeded_random(*seed, run))


def _add_leaf(graph: GraphBuilder, term: Term, values: list[Array], weights_as: str) -> str:
    """Adds a leaf as an input or an initializer, and returns its name."""
    if term.op == "input":
        return graph.input("x", values)
    if term.op == "literal" or weights_as == "constant":
        return graph.constant(term.op, values[0])
    if weights_as == "input":
        return graph.input(term.op, values)
    return graph.overridable(term.op, values)


def _add_node(graph: GraphBuilder, term: Term, inputs: list[str], dtype: str) -> list[str]:
    """Adds an operator's node, and returns the names of its results.

    Each named argument becomes an attribute or a constant input, whichever this opset has.
    """
    schema = schemas.operator_schema(term.op, graph.opset)
    attributes = {}
    for name, value in term.named.items():
        if value is None:
            continue
        if name == "to":
            value = schemas.onnx_type(dtype if value == CASE_TYPE else value)
        if name in schema.attributes:
            attributes[name] = value
        elif (index := schema.input_index(name)) is not None:
            is_data = schema.inputs[index].type_variable == schema.inputs[0].type_variable
            inputs += [""] * (index + 1 - len(inputs))
            inputs[index] = graph.constant(name, np.array(value, dtype if is_data else np.int64))
    return graph.node(term.op, inputs, attributes, [term.op.lower()] * term.output_count)
