"""Grows a random graph node by node, from the operators that a provider takes."""

import collections
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from epcheck.suites.builder import nodes, schemas
from epcheck.suites.builder.nodes import GeneratedNode
from epcheck.suites.builder.recipes import RECIPES
from epcheck.suites.builder.values import RandomOperand, Shape
from epcheck.suites.random_graphs.cpu_defects import invites_quantized_weights, meets_a_cpu_defect
from epcheck.suites.random_graphs.fitting import (
    FittedChoices,
    broadcasts_to,
    fit,
    main_operand,
    main_shape,
)
from epcheck.suites.random_graphs.probes import TakenOperators, usual_opset
from epcheck.suites.random_graphs.tensors import Tensor
from epcheck.suites.random_graphs.wiring import Accept, TensorGraph

_USUAL_OPERATORS = """Add Add Add Mul Mul Sub Div MatMul MatMul Gemm Conv Conv Conv Conv Relu Relu
    Sigmoid Tanh Softmax Transpose Transpose Reshape Concat Split Slice Pad Gather Cast Where Clip
    ReduceMean ReduceSum MaxPool MaxPool AveragePool AveragePool BatchNormalization
    LayerNormalization Resize QuantizeLinear DequantizeLinear"""
"""The operators that optimizers fuse and move. They get half of the draws."""
_SIZES = ((1, 2, 3, 4, 5, 6, 8), (2, 4, 4, 8, 16), (1, 2, 3, 5, 7, 9))
_OVERRIDES = {"sorted": (1, None), "accuracy_level": (None, 0, 1)}
"""The other values of these attributes leave the result too open to judge later nodes by."""
_ATTEMPTS = 6
_LEAST_ELEMENTS = 4
_MAX_FURTHER_OPERANDS = 3
"""Limits a variadic node, whose many new inputs would outweigh the graph's own tensors."""


class GraphGrower:
    """Adds nodes to a graph whose floats mostly have one type."""

    def __init__(self, graph: TensorGraph, taken: TakenOperators, dtype: str) -> None:
        self.graph, self._dtype = graph, dtype
        opset = graph.builder.opset
        self._types = {op: types for op, types in taken.types.items() if usual_opset(op) <= opset}
        self._usual = [op for op in _USUAL_OPERATORS.split() if op in self._types]
        # Operators that share a recipe are alike, and would otherwise crowd out the rest.
        sharing = collections.Counter(RECIPES[op].make for op in self._types)
        weights = np.array([sharing[RECIPES[op].make] ** -0.5 for op in self._types])
        self._probabilities = weights / weights.sum()
        self._used: list[str] = []
        self._sizes, self._variants = graph.one_of(_SIZES), taken.variants

    def draw_operator(self) -> str:
        """Draws an operator. Some repeat an earlier one, which confuses a cache of kernels."""
        graph = self.graph
        if self._used and graph.chance(0.1):
            return graph.one_of(self._used)
        if self._usual and graph.chance(0.5):
            return graph.one_of(self._usual)
        return list(self._types)[graph.rng.choice(len(self._types), p=self._probabilities)]

    def start(self, op: str, dynamic: bool) -> bool:
        """Adds a node on a new input, one of whose sizes differs by run if `dynamic`."""
        types = self._types[op]
        for attempt in range(3 * _ATTEMPTS):
            dtype = self._dtype if self._dtype in types else self.graph.one_of(types)
            choices = self._choices(op, dtype, dynamic)
            if self.graph.chance(0.75):  # the recipes of images take no larger batch
                choices.sizes["size0"] = self.graph.one_of((1, 2))
            sample = nodes.generate(choices)
            index, shape = main_operand(sample), main_shape(sample)
            if index is None or not shape or np.prod(shape) < _LEAST_ELEMENTS:
                continue
            shapes = [shape] * self.graph.runs
            if dynamic and attempt < 2 * _ATTEMPTS:
                shapes[1:] = self._resized(shape)
            if runs := self._fit(choices, shapes):
                operands = [node.operands[index] for node in runs]
                source = self.graph.new_input([o for o in operands if isinstance(o, RandomOperand)])
                if self._add(runs, source):
                    return True
        return False

    def _resized(self, shape: Shape) -> list[Shape]:
        """The shapes of the later runs: one axis changes, and then perhaps changes back."""
        axis = self.graph.one_of([0, *range(len(shape))])
        size = shape[axis]
        others = [other for other in (size - 1, size + 1, 2 * size) if other not in (0, size)]
        sizes = [self.graph.one_of(others), self.graph.one_of([size, *others])]
        return [(*shape[:axis], new, *shape[axis + 1 :]) for new in sizes[: self.graph.runs - 1]]

    def extend(self, op: str, source: Tensor | None = None, accept: Accept | None = None) -> bool:
        """Adds a node that reads `source`, or by default mostly the newest tensor."""
        if invites_quantized_weights(op, self._used):
            return False
        graph, types = self.graph, self._types.get(op, (self._dtype,))
        sources = [
            tensor
            for tensor in ([source] if source else graph.tensors)
            if tensor.dtype in types and tensor.values[0].size >= _LEAST_ELEMENTS
        ]
        for attempt in range(_ATTEMPTS if sources else 0):
            tensor = sources[-1] if graph.chance(0.65) else graph.one_of(sources)
            choices = self._choices(op, tensor.dtype, len(set(tensor.shapes)) > 1)
            runs = self._fit(choices, tensor.shapes, self._partner(tensor))
            if runs and self._add(runs, tensor, accept):
                return True
            last_attempts = attempt >= _ATTEMPTS - 2
            if not runs and not accept and last_attempts and self._project(choices, tensor):
                tensor = graph.tensors[-1]
                runs = self._fit(choices, tensor.shapes)
                return bool(runs and self._add(runs, tensor))
        return False

    def _partner(self, source: Tensor) -> Tensor | None:
        """For some nodes, a tensor that broadcasts to the source. It may be the source itself."""
        if self.graph.chance(0.4):
            return None
        partners = [
            tensor
            for tensor in self.graph.tensors
            if all(map(broadcasts_to, tensor.shapes, source.shapes))
        ]
        return self.graph.one_of(partners) if partners else None

    def _project(self, choices: FittedChoices, source: Tensor) -> bool:
        """Adds a MatMul that gives the source the last size that a node needs, if that is all."""
        shape = source.shapes[0]
        needed = main_shape(fit(replace(choices, wanted=shape, sizes={})))
        if source.dtype not in self._types.get("MatMul", ()) or "float" not in source.dtype:
            return False
        if not needed or len(shape) < 2 or needed == shape or needed[:-1] != shape[:-1]:
            return False
        if any(other[-1] != shape[-1] for other in source.shapes):
            return False
        weights = self.graph.rng.standard_normal((shape[-1], needed[-1])) / np.sqrt(shape[-1])
        operands: list[Tensor | None] = [source, self.graph.constant(weights.astype(source.dtype))]
        return self.graph.add("MatMul", operands, {})

    def _choices(self, op: str, dtype: str, varying: bool) -> FittedChoices:
        overrides: dict[str, Sequence[object]] = {**_OVERRIDES, "size": self._sizes}
        if op in ("Cast", "CastLike"):
            overrides["to"] = ("float32", "float16", "int32", "int64", "bool", *[self._dtype] * 3)
        if op == "BitShift":  # a shift that loses high bits has no right answer
            overrides["direction"] = ("RIGHT",)
        schema = schemas.operator_schema(op, self.graph.builder.opset)
        seed = str(self.graph.rng.randint(2**31))
        variants = self._variants.get(op)
        variant = self.graph.one_of(variants) if variants else None
        return FittedChoices(
            schema, dtype, seed, varying=varying, overrides=overrides, variant=variant
        )

    def _fit(
        self, choices: FittedChoices, shapes: Sequence[Shape], partner: Tensor | None = None
    ) -> list[GeneratedNode] | None:
        """The node as it is in each run, or None if no one node takes all of these shapes."""
        runs: list[GeneratedNode] = []
        for run, shape in enumerate(shapes):
            other = partner.shapes[run] if partner else None
            if runs and (shape, other) == (choices.wanted, choices.partner):
                runs.append(runs[-1])
                continue
            choices = replace(choices, wanted=shape, partner=other, sizes=dict(choices.sizes))
            node = fit(choices)
            if main_shape(node) != shape or meets_a_cpu_defect(node):
                return None
            if len(node.operands) > len(choices.schema.inputs) + _MAX_FURTHER_OPERANDS:
                return None
            if runs and not node.can_share_a_session_with(runs[0]):
                return None
            runs.append(node)
        return runs

    def _add(
        self, runs: Sequence[GeneratedNode], source: Tensor, accept: Accept | None = None
    ) -> bool:
        node, index = runs[0], main_operand(runs[0])
        assert index is not None
        operands = self.graph.operands_for(runs, {index: source})
        op = node.choices.op
        if operands and self.graph.add(
            op, operands, node.attributes, node.outputs, node.declared, accept
        ):
            self._used.append(op)
            return True
        return False
