"""The large suite's families `tiles` and `axes`, which every operator with a recipe gets.

A recipe asks for each of its sizes by name. In `tiles`, all of them lie next to the widths of
vectors and tiles. In `axes`, each in turn is long while the others stay small, which keeps the
float64 evaluation cheap.
"""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from epcheck.suites.builder import nodes, schemas
from epcheck.suites.builder.case_spec import CaseSpec
from epcheck.suites.builder.choices import NodeChoices, ShapeKind
from epcheck.suites.builder.graph import GraphBuilder
from epcheck.suites.builder.nodes import GeneratedNode
from epcheck.suites.builder.recipes import RECIPES
from epcheck.suites.builder.values import ORDINARY, Shape

_TILE_REMAINDERS = (129, 7, 63, 17, 33, 127, 9, 65, 15, 31)
_LENGTHS = {256: (259, 320), 1024: (1031, 1280), 4096: (4099, 4352), 65536: (65543, 65600)}
"""For each limit, an odd length past it, and one that vectorized kernels take."""
_OTHER_SIZES = {256: (3, 5, 4), 1024: (3, 4, 5), 4096: (2, 3), 65536: (2,)}
_MAX_TILED_ELEMENTS, _MAX_ELEMENTS = 12_000, 270_000
"""The most elements of one operand. A node that would have more gets smaller sizes."""
_MIN_NODES = 4
"""OpenVINO leaves some operators to the CPU in a graph of fewer nodes."""
_PROBE_LENGTH = 64
_LONGEST = {
    # A product of many random factors overflows. `reductions` has long ones.
    "ReduceProd": 0,
    # Their work grows faster than their operands.
    "Attention": 1024,
    "NonMaxSuppression": 256,
    "RoiAlign": 256,
    # OpenVINO builds a subgraph for each channel, and needs over 20 minutes for 65,600.
    "GlobalLpPool": 256,
    # Its tolerance comes from a few trials, which are too few for so many small rows.
    "com.microsoft.DynamicQuantizeLSTM": 256,
}
"""The last limit that an operator's axes pass, if that isn't the last of `_LENGTHS`."""
_FAR = 1 << 20
_PLAIN_WINDOWS: dict[str, Sequence[object]] = {"auto_pad": (None,), "explicit": (True,)}
_PLAIN: dict[str, dict[str, Sequence[object]]] = {
    "BitShift": {"short shifts": (True,)},
    "CenterCropPad": {"Tind": ("int64",)},
    "GridSample": {"mode": (None, "nearest")},
    "LSTM": {"input 7": (False,)},  # the peephole weights
    "Pad": {"listed": (False,), "mode": ("constant", None, "reflect", "edge")},
    "Resize": {
        "keep_aspect_ratio_policy": (None,),
        "coordinate_transformation_mode": (None, "asymmetric", "align_corners"),
    },
    "Slice": {"starts": (0, 1, 2, -_FAR), "ends": (_FAR, -1, -2), "along": (True,)},
}
"""Options that replace a recipe's. Providers refuse the others or get them wrong at any size, which
the edge suite shows, and here that would hide the rest of a case."""
_OFTEN_IN_FLOAT16 = """Add Sub Mul Div Pow Sqrt Neg Exp Erf Tanh Sigmoid Relu LeakyRelu Gelu Swish
    HardSwish HardSigmoid Clip Sin Cos Cast Where MatMul Gemm Conv ConvTranspose MaxPool AveragePool
    GlobalAveragePool Resize Softmax ReduceMean ReduceSum ReduceMax ArgMax TopK LayerNormalization
    RMSNormalization InstanceNormalization GroupNormalization BatchNormalization Attention
    RotaryEmbedding Gather ScatterND Transpose Concat Split Slice Expand Pad Trilu
    SimplifiedLayerNormalization SkipLayerNormalization SkipSimplifiedLayerNormalization BiasGelu
    FastGelu QuickGelu GroupNorm MatMulNBits GatherBlockQuantized"""
"""The operators of language and vision models, in any domain."""


@dataclass
class _SizedChoices(NodeChoices):
    """Choices that record the names of the sizes, and choose an axis by its size."""

    along_longest: bool = True
    """True if the node works along its longest axis, and False if along another."""
    size_names: dict[str, None] = field(default_factory=dict)

    def size(self, name: str, *, empty: bool = True, long: bool = True, fixed: bool = False) -> int:
        self.size_names[name] = None
        return super().size(name, empty=empty, long=long, fixed=fixed)

    def axis(self, shape: Shape, *, nonempty: bool = False, name: str = "axis") -> int:
        longest = shape.index(max(shape))
        others = [axis for axis in range(len(shape)) if axis != longest]
        options = others if others and not self.along_longest else [longest]
        return self.maybe_negative(self.pick(name, options), len(shape))


def case_specs() -> Iterator[CaseSpec]:
    """Yields the cases of every operator whose recipe is scalable, and asks for a size."""
    for op, recipe in sorted(RECIPES.items()):
        schema = usual_schema(op)
        types = recipe.types(schema)
        if not (recipe.scalable and _Series(schema, types[0], "sample").size_names(0)):
            continue
        limits = [limit for limit in _LENGTHS if limit <= _LONGEST.get(op, limit)]
        yield from _specs(schema, types[0], limits)
        if "float16" in types[1:] and op.rpartition(".")[2] in _OFTEN_IN_FLOAT16.split():
            yield from _specs(schema, "float16", [limit for limit in limits if limit == 1024])


def usual_schema(op: str) -> schemas.OperatorSchema:
    """The operator's schema at the most usual opset that its recipe covers."""
    opset = next(opset for opset in schemas.opsets(op) if opset >= RECIPES[op].min_opset)
    return schemas.operator_schema(op, opset)


def _specs(schema: schemas.OperatorSchema, dtype: str, limits: list[int]) -> Iterator[CaseSpec]:
    """Yields an operator's `tiles` case in one type, and an `axes` case for each limit."""
    op, stem = schema.op, f"{schema.op}-{schema.opset}-{dtype}"
    name = f"tiles/{stem}-remainders"
    yield CaseSpec(name, _Series(schema, dtype, name).tiles, op)
    if RECIPES[op].category == "unary" and limits:  # which axis is long makes no difference to it
        name = f"axes/{stem}-long"
        yield CaseSpec(name, _Series(schema, dtype, name).every_length, op)
        return
    for limit in limits:
        name = f"axes/{stem}-past{limit}"
        series = _Series(schema, dtype, name, rank=3 if limit == 256 else 2)
        yield CaseSpec(name, functools.partial(series.each_axis_past, limit), op)


@dataclass(frozen=True)
class _Series:
    """The nodes of one case, which share a seed and so go through each choice's options."""

    schema: schemas.OperatorSchema
    dtype: str
    seed: str
    rank: int = 2
    """The rank that the nodes have if their operator allows it."""

    def tiles(self) -> GraphBuilder:
        """Builds a node for each remainder. Its other sizes are remainders too, if they fit."""
        tiled = []
        for index in range(len(_TILE_REMAINDERS)):
            # The last size comes first, as it is mostly the contiguous axis.
            names = self.size_names(index)[::-1]
            turn = index // 2 % max(len(names), 1) if index % 2 and len(names) > 2 else 0
            sizes: dict[str, int] = {}
            for position, name in enumerate(names[turn:] + names[:turn]):
                size = _TILE_REMAINDERS[(index + 3 * position) % len(_TILE_REMAINDERS)]
                larger = self._node(index, sizes | {name: size})
                if not sizes or _elements(larger) <= _MAX_TILED_ELEMENTS:
                    sizes[name] = size
            tiled.append(self._node(index, sizes, along_longest=index % 4 < 2))
        # A recipe may multiply a size by a fixed, large one.
        most = max(8 * _MAX_TILED_ELEMENTS, min(map(_elements, tiled)))
        return self._graph([node for node in tiled if _elements(node) <= most])

    def every_length(self) -> GraphBuilder:
        """Builds a node for each limit, with a length past it."""
        lengths = [odd for odd, _ in _LENGTHS.values()]
        return self._graph([self._long_node(i, i, size, (1,)) for i, size in enumerate(lengths)])

    def each_axis_past(self, limit: int) -> GraphBuilder:
        """Builds nodes in which each size in turn is past the limit.

        An operator that has an axis works along the long one, and then along another.
        """
        size_count = max(len(self.size_names(index)) for index in range(_MIN_NODES))
        has_axis = {"axis", "axes"} & self._node(0, {}).choices.option_counts.keys()
        count = size_count * (2 if has_axis else 1)
        if limit < max(_LENGTHS):
            count = max(count, _MIN_NODES)
        long = []
        for index in range(count):
            cycle, turn = divmod(index, size_count)
            length = _LENGTHS[limit][(cycle + turn + limit.bit_length() // 2) % 2]
            along_longest = cycle % 2 == 0
            long.append(self._long_node(index, turn, length, _OTHER_SIZES[limit], along_longest))
        return self._graph(long)

    def size_names(self, index: int) -> list[str]:
        """The names of the sizes that the recipe asks for, in the node with that index."""
        choices = self._node(index, {}).choices
        assert isinstance(choices, _SizedChoices)
        return list(choices.size_names)

    def _long_node(
        self, index: int, turn: int, length: int, others: Sequence[int], along_longest: bool = True
    ) -> GeneratedNode:
        """A node with one long size. If it is too large, the others shrink, and then that one."""
        names = self.size_names(index)

        def node(length: int, others: Sequence[int]) -> GeneratedNode:
            sizes = {names[turn % len(names)]: length} if names else {}
            return self._node(index, sizes, others, along_longest)

        # A recipe may allocate a square of the length, so the growth is measured on short ones.
        short, longer = (_elements(node(n, others)) for n in (_PROBE_LENGTH, 2 * _PROBE_LENGTH))
        is_quadratic = longer > 2.5 * short
        while True:
            if not is_quadratic or length**2 <= _MAX_ELEMENTS:
                for sizes in others, (1,):
                    candidate = node(length, sizes)
                    if _elements(candidate) <= _MAX_ELEMENTS or length <= _PROBE_LENGTH:
                        return candidate
            length = length // 4 + 3

    def _node(
        self,
        index: int,
        sizes: Mapping[str, int],
        others: Sequence[int] = (2, 3),
        along_longest: bool = True,
    ) -> GeneratedNode:
        """Generates a node that has these sizes by name. Each other size is one of `others`."""
        plain = _PLAIN_WINDOWS | _PLAIN.get(self.schema.op, {})
        choices = _SizedChoices(
            self.schema,
            self.dtype,
            self.seed,
            index,
            ShapeKind("tiled" if self.rank == 2 else "odd"),
            common=True,
            overrides={**plain, "size": others} | {name: (size,) for name, size in sizes.items()},
            along_longest=along_longest,
        )
        return nodes.generate(choices)

    def _graph(self, generated: Sequence[GeneratedNode]) -> GraphBuilder:
        """A graph of independent nodes, about half of which have constant weights."""
        graph = GraphBuilder(self.schema.opset, runs=1)
        for index, node in enumerate(generated):
            is_constant = (index + index // 2 + len(self.seed)) % 2
            nodes.add(graph, [node], [ORDINARY], "weights" if is_constant else "usual")
        return graph


def _elements(node: GeneratedNode) -> int:
    """The size of the node's largest operand."""
    return max(math.prod(operand.shape) for operand in node.operands if operand is not None)
