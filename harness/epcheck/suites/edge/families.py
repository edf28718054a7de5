"""Lists the edge suite's cases for one operator, in families: values, shapes, attributes and so on.

The operator's recipe generates the nodes, and its schemas decide how many cases there are. Most
cases hold two or more independent nodes of the operator. Providers leave some lone nodes to the
CPU, and this way they take the operator without needing any other.
"""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from epcheck.suites.builder import nodes, schemas
from epcheck.suites.builder.case_spec import CaseSpec
from epcheck.suites.builder.choices import NodeChoices, ShapeKind
from epcheck.suites.builder.graph import GraphBuilder
from epcheck.suites.builder.nodes import ConstantMode, GeneratedNode
from epcheck.suites.builder.recipes import RECIPES
from epcheck.suites.builder.schemas import FLOATS
from epcheck.suites.builder.values import ORDINARY, stable_hash
from epcheck.suites.edge.neighbours import NEIGHBOURS

ValueKinds = tuple[str, ...]
"""The kind of values for each run of a case. `builder/values.py` defines the kinds."""

_FLOAT_KINDS_BY_LABEL: dict[str, ValueKinds] = {
    "nonfinite": ("nan", "infinite", "masked"),
    "large": ("logits", "negative", "offset", "tails", "spread", "whole"),
    "ties": ("ties", "pairs", "rows", "zeros", "slight"),
}
_INTEGER_KINDS_BY_BITS = {
    "32": (ORDINARY, "past24", "limits"),
    "64": ("past24", "past31", "past53", "limits"),
}
_SHAPE_KINDS_BY_LABEL = {
    "low": ("scalar", "vector", "vector", "ones"),
    "uneven": ("odd", "aligned", "deep"),
}
_MAX_EMPTY_CASES = 3
_MAX_TWINS = 6
_USUALLY_WEIGHTED = (
    *("Add", "Sub", "Mul", "Div", "PRelu", "Clip", "MatMul", "Gemm", "Conv", "ConvTranspose"),
    *("BatchNormalization", "InstanceNormalization", "LayerNormalization", "Gather", "LSTM"),
    *("QuantizeLinear", "DequantizeLinear", "com.microsoft.SkipLayerNormalization"),
)
"""The operators whose initializers are overridden under every seed. The others take turns."""
_MANY_OPERATORS = 5
"""A recipe that serves this many operators counts as widely shared."""


class OperatorCases:
    """The cases of one operator under one seed."""

    def __init__(self, op: str, seed: int) -> None:
        self._op, self._seed, self._recipe = op, seed, RECIPES[op]
        self._opsets = [opset for opset in schemas.opsets(op) if opset >= self._recipe.min_opset]
        # Most cases use the first opset and the first type.
        self._opset = self._opsets[0]
        self._schema = schemas.operator_schema(op, self._opset)
        self._types = self._recipe.types(self._schema)
        self._dtype = self._types[0]
        self._unary = self._recipe.category == "unary"
        # A sample node shows which operands and choices the recipe has.
        self._sample = nodes.generate(self._choices("sample", self._dtype, self._opset))

    def case_specs(self) -> Iterator[CaseSpec]:
        """Yields the cases of every family."""
        yield from self._value_cases()
        yield from self._shape_cases()
        yield from self._opset_cases()
        if not self._unary:
            yield self._crowded_case()
        others = [
            *self._attribute_cases(),
            *self._constant_cases(),
            *self._neighbour_cases(),
            *self._sequence_cases(),
        ]
        # Operators that share a recipe mostly share a provider's code too, so each gets half.
        sharing = sum(recipe.make is self._recipe.make for recipe in RECIPES.values())
        if sharing >= _MANY_OPERATORS and not self._unary:
            others = others[self._rotation("turn") % 2 :: 2]
        yield from others
        if self._op in _USUALLY_WEIGHTED and not any("-overridden" in x.name for x in others):
            yield self._spec("sequences", "overridden", lambda: self._build_changing("overridden"))

    def _value_cases(self) -> Iterator[CaseSpec]:
        """Yields cases of extreme values, in each common type and a few of the rare ones."""
        common = [t for t in ("float32", "float16", "int32", "int64") if t in self._types]
        rare = [t for t in self._types if t not in common]
        if rare:
            start = self._rotation("types")
            rare = [rare[(start + index * 3) % len(rare)] for index in range(1 + len(rare) // 5)]
        for dtype in dict.fromkeys([self._dtype, *common, *rare]):
            node_count = 2 if dtype in FLOATS or self._unary else 3
            for label, kinds in self._value_kinds(dtype).items():
                yield self._case("values", label, dtype, value_kinds=kinds, node_count=node_count)

    def _value_kinds(self, dtype: str) -> dict[str, ValueKinds]:
        """The kinds of values that the operator gets in a type, by the label of their case."""
        if dtype not in FLOATS:
            return {"limits": _INTEGER_KINDS_BY_BITS.get(dtype[-2:], (ORDINARY, "full", "limits"))}
        if self._recipe.category == "movement":
            return {"extreme": ("spread", "nan", "infinite")}
        groups = dict(_FLOAT_KINDS_BY_LABEL)
        if self._recipe.category == "finite_only":
            del groups["nonfinite"]
            groups["large"] = tuple(kind for kind in groups["large"] if kind != "whole")
        elif self._recipe.category == "no_nan":
            groups["nonfinite"] = ("infinite", "masked")
        if dtype == "float32":
            return groups
        # Other float types get one case, with a selection of the kinds.
        selection = [ORDINARY]
        for kinds in groups.values():
            selection += kinds[:3]
        return {"extreme": tuple(selection[:8])}

    def _shape_cases(self) -> Iterator[CaseSpec]:
        """Yields cases of low and high ranks, and of odd, aligned, empty and long axes."""
        # Generating a node records which sizes may be empty or long; no size has the index -1. The
        # copy shares its records with the sample, so `_attribute_cases` counts these choices too.
        probe = replace(self._sample.choices, shape_kind=ShapeKind("empty", -1))
        nodes.generate(probe)
        if self._unary:
            mixed = [ShapeKind(kind) for kind in ("scalar", "odd", "aligned", "empty")]
            yield self._case("shapes", "mixed", shape_kinds=mixed)
            return
        for label, kinds in _SHAPE_KINDS_BY_LABEL.items():
            yield self._case("shapes", label, shape_kinds=[ShapeKind(kind) for kind in kinds])
        for index in range(min(len(probe.eligible_sizes["empty"]), _MAX_EMPTY_CASES)):
            yield self._case("shapes", f"empty{index}", shape_kinds=[ShapeKind("empty", index)] * 2)
        if self._recipe.category == "finite_only":
            yield self._case("shapes", "tiled", shape_kinds=[ShapeKind("tiled")] * 2)
        if count := len(probe.eligible_sizes["long"]):
            dtype = "float16" if "float16" in self._types else self._dtype
            long = [ShapeKind("long", index) for index in (min(1, count - 1), 0, 0)]
            yield self._case(
                "shapes", "long", dtype, shape_kinds=long, value_kinds=(ORDINARY, "rising")
            )

    def _attribute_cases(self) -> Iterator[CaseSpec]:
        """Yields a series of cases that goes through the options of every choice.

        Every second case has constant weights, and every fourth has another type.
        """
        choice_count = len(self._sample.choices.option_counts) + self._schema.option_count
        count = choice_count // 2 if self._schema.option_count else min(choice_count // 3, 2)
        others = [t for t in self._types if t in ("float16", "int32", "int64")] or [self._dtype]
        for index in range(count):
            dtype = others[index // 4 % len(others)] if index % 4 == 3 else self._dtype
            mode: ConstantMode = "weights" if index % 2 else "usual"
            yield self._case(
                "attributes", str(index), dtype, mode=mode, first_node=3 * index, node_count=3
            )

    def _constant_cases(self) -> Iterator[CaseSpec]:
        """Yields cases that vary which operands are initializers."""
        if len(self._schema.inputs) == 1 and len(self._sample.operands) == 1:
            return
        operands, first = self._sample.operands, self._sample.first_index
        later = [each for index, each in enumerate(operands) if each is not None and index != first]
        is_data = [nodes.is_data(operand) for operand in later]
        modes: list[ConstantMode] = []
        if any(is_data):
            if not self._schema.option_count:  # otherwise half of the attribute cases have weights
                modes.append("weights")
            modes.append("first")
        if not later or not all(is_data):
            modes.append("inputs")
        for mode in modes:
            yield self._case(
                "constants", mode, mode=mode, node_count=3, value_kinds=(ORDINARY, "ties")
            )

    def _opset_cases(self) -> Iterator[CaseSpec]:
        """Yields cases for the oldest and newest versions, and for each with other parameters."""
        always = {min(self._opsets), max(self._opsets)}
        if self._schema.option_count:  # an attribute may have meant something else just before
            always.add(max((opset for opset in self._opsets if opset < self._opset), default=0))
        count = 1 if self._unary else 1 + min((self._schema.option_count + 2) // 3, 2)
        covered = {_parameter_names(self._schema)}
        for opset in self._opsets[1:]:
            schema = schemas.operator_schema(self._op, opset)
            if _parameter_names(schema) in covered and opset not in always:
                continue
            covered.add(_parameter_names(schema))
            dtype = self._recipe.types(schema)[0]
            for index in range(count):
                yield self._case(
                    "opsets", str(index), dtype, opset, first_node=3 * index, node_count=3
                )

    def _neighbour_cases(self) -> Iterator[CaseSpec]:
        """Yields one or two cases with the operator between nodes that optimizers merge or move."""
        if self._dtype not in FLOATS:
            return
        labels, rotation = list(NEIGHBOURS), self._rotation("neighbour")
        chosen = [labels[rotation % 3]] if self._unary else [labels[0], labels[1 + rotation % 2]]
        for label in chosen:
            yield self._spec("neighbours", label, functools.partial(self._build_neighbours, label))

    def _build_neighbours(self, label: str) -> GraphBuilder:
        graph = GraphBuilder(self._opset, runs=1)
        for index in range(3 if label == "transposed" else 2):
            node = nodes.generate(self._choices(label, self._dtype, self._opset, index))
            NEIGHBOURS[label](graph, node)
        return graph

    def _crowded_case(self) -> CaseSpec:
        """A case of four nodes, since OpenVINO takes some operators only from so large a graph."""
        extremes = [kinds[0] for kinds in self._value_kinds(self._dtype).values()]
        kinds = tuple(dict.fromkeys([ORDINARY, *extremes]))
        return self._case("neighbours", "crowded", value_kinds=kinds, node_count=4)

    def _sequence_cases(self) -> Iterator[CaseSpec]:
        """Yields cases that expose state kept from an earlier node or an earlier run."""
        if self._schema.option_count or not self._unary:
            yield self._spec("sequences", "twins", self._build_twins)
        if self._unary:
            return
        yield self._spec("sequences", "resized", lambda: self._build_changing("resized"))
        if len(self._schema.inputs) > 1 and self._rotation("overridden") % 3 == 0:
            yield self._spec("sequences", "overridden", lambda: self._build_changing("overridden"))

    def _build_twins(self) -> GraphBuilder:
        """Builds nodes that each differ from the first in one choice, to confuse a kernel cache."""
        graph = GraphBuilder(self._opset, runs=1)
        base = nodes.generate(self._choices("twins", self._dtype, self._opset))
        # The choices of attributes and inputs come first.
        names = sorted(base.choices.option_counts, key=lambda name: not base.choices.has(name))
        twins = [nodes.regenerate(base, **{name: 1}) for name in names[:_MAX_TWINS]]
        for node in base, *(twins or [base]):
            nodes.add(graph, [node], [ORDINARY])
        return graph

    def _build_changing(self, label: str) -> GraphBuilder:
        """Builds four runs, of which the second and fourth are `resized` or `overridden`."""
        graph, resize = GraphBuilder(self._opset, runs=4), label == "resized"
        mode: ConstantMode = "usual" if resize else "overridable"
        for index in range(2):
            choices = self._choices(label, self._dtype, self._opset, index)
            first = nodes.generate(replace(choices, varying=True))
            second, fourth = (_for_another_run(first, shift, resize) for shift in (1, 2))
            nodes.add(graph, [first, second, first, fourth], [ORDINARY] * 4, mode)
        return graph

    def _case(
        self,
        family: str,
        label: str,
        dtype: str = "",
        opset: int = 0,
        *,
        value_kinds: ValueKinds = (ORDINARY,),
        shape_kinds: Sequence[ShapeKind] = (),
        mode: ConstantMode = "usual",
        first_node: int | None = None,
        node_count: int = 2,
    ) -> CaseSpec:
        """A case of independent nodes: one for each shape kind, or else `node_count` usual ones.

        With `first_node`, the family's cases share a seed and number their nodes on from there, so
        that together they go through each choice's options. Every third of those nodes is dense.
        """
        dtype, opset = dtype or self._dtype, opset or self._opset
        series = f"{family}/{dtype}/{label}" if first_node is None else family

        def build() -> GraphBuilder:
            graph = GraphBuilder(opset, runs=len(value_kinds))
            kinds = shape_kinds or [ShapeKind()] * node_count
            for index, shape_kind in enumerate(kinds, start=first_node or 0):
                dense = first_node is not None and index % 3 == 2
                choices = self._choices(series, dtype, opset, index)
                node = nodes.generate(replace(choices, shape_kind=shape_kind, dense=dense))
                nodes.add(graph, [node] * len(value_kinds), value_kinds, mode)
            return graph

        return self._spec(family, label, build, dtype, opset)

    def _spec(
        self,
        family: str,
        label: str,
        build: Callable[[], GraphBuilder],
        dtype: str = "",
        opset: int = 0,
    ) -> CaseSpec:
        """Names a case, by default with the operator's first type and opset."""
        name = f"{family}/{self._op}-{opset or self._opset}-{dtype or self._dtype}-{label}"
        return CaseSpec(name, build, self._op)

    def _choices(self, series: str, dtype: str, opset: int, index: int = 0) -> NodeChoices:
        """The choices for the node with that index in a series of nodes that share a seed."""
        schema = schemas.operator_schema(self._op, opset)
        seed = f"{self._seed}/{self._op}/{opset}/{series}"
        common = series.startswith(("values", "shapes", "resized"))
        return NodeChoices(schema, dtype, seed, index, common=common)

    def _rotation(self, name: str) -> int:
        """A number for choosing among alternatives. It differs by operator, and goes up by seed."""
        return stable_hash(self._op, name) + self._seed


def _for_another_run(node: GeneratedNode, shift: int, resize: bool) -> GeneratedNode:
    """Shifts each choice of the node that only changes its feeds, and its sizes if `resize`."""
    names = list(node.choices.option_counts)
    if resize:
        names.insert(0, "size")
    changed = node
    for name in names:
        candidate = nodes.regenerate(changed, **{name: shift})
        shapes_fit = resize or _operand_shapes(candidate) == _operand_shapes(node)
        if shapes_fit and candidate.can_share_a_session_with(node):
            changed = candidate
    return changed


def _operand_shapes(node: GeneratedNode) -> list[object]:
    return [None if operand is None else operand.shape for operand in node.operands]


def _parameter_names(schema: schemas.OperatorSchema) -> tuple[tuple[str, ...], ...]:
    """The names of a version's attributes, and of its inputs and outputs."""
    parameters = itertools.chain(schema.inputs, schema.outputs)
    return tuple(schema.attributes), tuple(parameter.name for parameter in parameters)
