"""The cases about one operator. Its schemas decide how many there are.

Most have two nodes of it, drawn apart: providers leave some lone nodes to the CPU, and this way
what they take is the operator itself.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from epcheck.suites.builder import nodes, schemas
from epcheck.suites.builder.choices import NodeChoices, ShapeKind
from epcheck.suites.builder.graph import GraphBuilder
from epcheck.suites.builder.nodes import GeneratedNode, Supply
from epcheck.suites.builder.recipes import RECIPES
from epcheck.suites.builder.schemas import FLOATS
from epcheck.suites.builder.values import ORDINARY, RandomOperand, number_of
from epcheck.suites.edge.case_spec import CaseSpec
from epcheck.suites.edge.neighbours import NEIGHBOURS

Kinds = tuple[str, ...]

FLOAT_VALUES: dict[str, Kinds] = {
    "nonfinite": ("nan", "infinite", "masked"),
    "large": ("logits", "negative", "offset", "tails", "spread", "whole"),
    "ties": ("ties", "pairs", "rows", "zeros", "slight"),
}
_MOVED_FLOATS = ("spread", "nan", "infinite")
_INTEGERS = {"32": (ORDINARY, "past24", "limits"), "64": ("past24", "past31", "past53", "limits")}
_SHAPES = {
    "low": ("scalar", "vector", "vector", "ones"),
    "uneven": ("odd", "aligned", "deep"),
}
_MOST_PLACES, _MOST_TWINS, _LARGE_KIN = 3, 6, 5


class OperatorCases:
    def __init__(self, op: str, seed: int) -> None:
        self._op, self._seed, self._recipe = op, seed, RECIPES[op]
        self._opsets = [opset for opset in schemas.opsets(op) if opset >= self._recipe.since]
        self._opset = self._opsets[0]
        self._types = self._types_at(self._opset)
        self._dtype = self._types[0]
        self._simple = self._recipe.nature == "maps"
        self._freedom = schemas.signature(op, self._opset).freedom
        self._sample = nodes.drawn(self._draw("sample", self._dtype, self._opset))

    def plans(self) -> Iterator[CaseSpec]:
        yield from self._values()
        yield from self._shapes()
        yield from self._versions()
        yield from () if self._simple else [self._crowded()]
        others = self._attributes(), self._constants(), self._neighbours(), self._sequences()
        # Operators that share a recipe mostly share their code too, so they take turns.
        kin = sum(each.make is self._recipe.make for each in RECIPES.values())
        step = 2 if kin >= _LARGE_KIN and not self._simple else 1
        yield from list(itertools.chain(*others))[self._chance("turn") % step :: step]

    def _values(self) -> Iterator[CaseSpec]:
        common = [t for t in ("float32", "float16", "int32", "int64") if t in self._types]
        rare = [t for t in self._types if t not in common]
        turn = self._chance("types")
        rare = [rare[(turn + at * 3) % len(rare)] for at in range(1 + len(rare) // 5) if rare]
        for dtype in dict.fromkeys([self._dtype, *common, *rare]):
            for label, kinds in self._kinds(dtype).items():
                count = 3 if dtype not in FLOATS and not self._simple else 2
                yield self._plan("values", label, dtype, kinds=kinds, count=count)

    def _kinds(self, dtype: str) -> dict[str, Kinds]:
        if dtype not in FLOATS:
            return {"limits": _INTEGERS.get(dtype[-2:], (ORDINARY, "full", "limits"))}
        if self._recipe.nature == "moves":
            return {"extreme": _MOVED_FLOATS}
        groups = dict(FLOAT_VALUES)
        if self._recipe.nature == "blends":
            del groups["nonfinite"]
            groups["large"] = groups["large"][:-1]
        elif self._recipe.nature == "ranks":
            groups["nonfinite"] = groups["nonfinite"][1:]
        if dtype == "float32":
            return groups
        return {"extreme": (ORDINARY, *(k for each in groups.values() for k in each[:3]))[:8]}

    def _shapes(self) -> Iterator[CaseSpec]:
        places = nodes.drawn(
            replace(self._sample.draw, form=ShapeKind("empty", -1))
        ).draw.candidates
        if self._simple:
            mixed = [ShapeKind(kind) for kind in ("scalar", "odd", "aligned", "empty")]
            yield self._plan("shapes", "mixed", forms=mixed)
            return
        for label, kinds in _SHAPES.items():
            yield self._plan("shapes", label, forms=[*map(ShapeKind, kinds)])
        for at in range(min(len(places["empty"]), _MOST_PLACES)):
            yield self._plan("shapes", f"empty{at}", forms=[ShapeKind("empty", at)] * 2)
        if self._recipe.nature == "blends":
            yield self._plan("shapes", "tiled", forms=[ShapeKind("tiled")] * 2)
        if places["long"]:
            dtype = "float16" if "float16" in self._types else self._dtype
            count = len(places["long"])
            forms = [ShapeKind("long", at) for at in (min(1, count - 1), 0, 0)]
            yield self._plan("shapes", "long", dtype, forms=forms, kinds=(ORDINARY, "rising"))

    def _attributes(self) -> Iterator[CaseSpec]:
        choices = len(self._sample.draw.asked) + self._freedom
        count = choices // 2 if self._freedom else min(choices // 3, 2)
        others = [t for t in self._types if t in ("float16", "int32", "int64")] or [self._dtype]
        for at in range(count):
            dtype = others[at // 4 % len(others)] if at % 4 == 3 else self._dtype
            how: Supply = "weights" if at % 2 else "usual"
            yield self._plan("attributes", str(at), dtype, how=how, first=3 * at, count=3)

    def _constants(self) -> Iterator[CaseSpec]:
        if len(self._sample.draw.signature.inputs) == 1 and len(self._sample.operands) == 1:
            return
        later = [operand for operand in self._sample.operands[1:] if operand is not None]
        ways: list[Supply] = ["weights", "first"] if any(map(_is_data, later)) else []
        ways = ways[bool(self._freedom) :]  # half of the cases about attributes have weights
        ways += ["inputs"] if not later or not all(map(_is_data, later)) else []
        for how in ways:
            yield self._plan("constants", how, how=how, count=3, kinds=(ORDINARY, "ties"))

    def _versions(self) -> Iterator[CaseSpec]:
        """More cases for a version whose signature is another."""
        seen = {_outline(self._op, self._opset)}
        ends = {min(self._opsets), max(self._opsets)}
        if self._freedom:  # an attribute may have changed its meaning
            ends.add(max((each for each in self._opsets if each < self._opset), default=0))
        for opset in self._opsets[1:]:
            outline, dtype = _outline(self._op, opset), self._types_at(opset)[0]
            if outline not in seen or opset in ends:
                for at in range(1 if self._simple else 1 + min((self._freedom + 2) // 3, 2)):
                    yield self._plan("opsets", str(at), dtype, opset, first=3 * at, count=3)
            seen.add(outline)

    def _neighbours(self) -> Iterator[CaseSpec]:
        if self._dtype not in FLOATS:
            return
        labels, turn = list(NEIGHBOURS), self._chance("neighbour")
        for label in [labels[turn % 3]] if self._simple else [labels[0], labels[1 + turn % 2]]:

            def build(label: str = label) -> GraphBuilder:
                graph = GraphBuilder(self._opset, 1)
                for at in range(3 if label == "transposed" else 2):
                    draw = self._draw(label, self._dtype, self._opset, at)
                    NEIGHBOURS[label](graph, nodes.drawn(draw))
                return graph

            yield self._named("neighbours", label, build)

    def _crowded(self) -> CaseSpec:
        """OpenVINO takes some operators only from a graph of four nodes or more."""
        edges = [kinds[0] for kinds in self._kinds(self._dtype).values()]
        kinds = tuple(dict.fromkeys([ORDINARY, *edges]))
        return self._plan("neighbours", "crowded", kinds=kinds, count=4)

    def _sequences(self) -> Iterator[CaseSpec]:
        if self._freedom or not self._simple:
            yield self._named("sequences", "twins", self._twins)
        if self._simple:
            return
        yield self._named("sequences", "resized", lambda: self._changing("resized", "usual"))
        if len(self._sample.draw.signature.inputs) > 1 and self._chance("overridden") % 3 == 0:
            build = lambda: self._changing("overridden", "overridable")  # noqa: E731
            yield self._named("sequences", "overridden", build)

    def _twins(self) -> GraphBuilder:
        """Nodes that differ in one choice each: a cache of kernels may take one for the other."""
        graph = GraphBuilder(self._opset, 1)
        base = nodes.drawn(self._draw("twins", self._dtype, self._opset))
        names = sorted(base.draw.asked, key=lambda name: not base.draw.has(name))
        twins = [nodes.redrawn(base, **{name: 1}) for name in names[:_MOST_TWINS]]
        for node in base, *(twins or [base]):
            nodes.add(graph, [node], [ORDINARY])
        return graph

    def _changing(self, label: str, how: Supply) -> GraphBuilder:
        """Four runs, of which the third is like the first again."""
        graph = GraphBuilder(self._opset, 4)
        for at in range(2):
            draw = replace(self._draw(label, self._dtype, self._opset, at), varying=True)
            first = nodes.drawn(draw)
            second, fourth = (_changed(first, turn, how == "usual") for turn in (1, 2))
            nodes.add(graph, [first, second, first, fourth], [ORDINARY] * 4, how)
        return graph

    def _plan(
        self,
        family: str,
        label: str,
        dtype: str = "",
        opset: int = 0,
        *,
        kinds: Kinds = (ORDINARY,),
        forms: Sequence[ShapeKind] = (),
        how: Supply = "usual",
        first: int | None = None,
        count: int = 2,
    ) -> CaseSpec:
        """`first` makes it one of a series that goes through each choice's options."""
        dtype, opset = dtype or self._dtype, opset or self._opset
        series = family if first is not None else f"{family}/{dtype}/{label}"

        def build() -> GraphBuilder:
            graph = GraphBuilder(opset, len(kinds))
            for at, form in enumerate(forms or [ShapeKind()] * count, first or 0):
                dense = first is not None and at % 3 == 2
                draw = replace(self._draw(series, dtype, opset, at), form=form, dense=dense)
                node = nodes.drawn(draw)
                nodes.add(graph, [node] * len(kinds), kinds, how)
            return graph

        return self._named(family, label, build, dtype, opset)

    def _named(
        self,
        family: str,
        label: str,
        build: Callable[[], GraphBuilder],
        dtype: str = "",
        opset: int = 0,
    ) -> CaseSpec:
        name = f"{family}/{self._op}-{opset or self._opset}-{dtype or self._dtype}-{label}"
        return CaseSpec(name, build, self._op)

    def _draw(self, series: str, dtype: str, opset: int, index: int = 0) -> NodeChoices:
        seed = f"{self._seed}/{self._op}/{opset}/{series}"
        common = series.startswith(("values", "shapes", "resized"))
        return NodeChoices(schemas.signature(self._op, opset), dtype, seed, index, common=common)

    def _types_at(self, opset: int) -> list[str]:
        return self._recipe.types(schemas.signature(self._op, opset))

    def _chance(self, name: str) -> int:
        return number_of(self._op, name) + self._seed


def _changed(node: GeneratedNode, turn: int, resize: bool) -> GeneratedNode:
    """With other sizes if asked, and with every other choice that only an input shows."""
    tries = [{"size": turn}] * resize + [{name: turn} for name in node.draw.asked]
    changed = node
    for shifts in tries:
        other = nodes.redrawn(changed, **shifts)
        alike = resize or _shapes(other) == _shapes(node)
        changed = other if alike and other.can_share_a_session_with(node) else changed
    return changed


def _shapes(node: GeneratedNode) -> list[object]:
    return [None if operand is None else operand.shape for operand in node.operands]


def _is_data(operand: object) -> bool:
    return isinstance(operand, RandomOperand)


def _outline(op: str, opset: int) -> tuple[str, ...]:
    signature = schemas.signature(op, opset)
    formals = itertools.chain(signature.inputs, signature.outputs)
    return (*signature.attributes, "", *(formal.name for formal in formals))
