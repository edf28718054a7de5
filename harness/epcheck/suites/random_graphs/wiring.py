"""Adds one node to a random graph, and decides which of its operands are existing tensors."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import onnx

from epcheck.suites.builder.graph import GraphBuilder
from epcheck.suites.builder.nodes import GeneratedNode
from epcheck.suites.builder.values import ORDINARY, Array, Random, RandomOperand, fill
from epcheck.suites.random_graphs.tensors import Tensor, TensorArithmetic

T = TypeVar("T")
Accept = Callable[[list[Tensor]], bool]
"""A further condition on a node's results."""


class TensorGraph:
    """A graph under construction, with the values of its tensors."""

    def __init__(self, builder: GraphBuilder, arithmetic: TensorArithmetic, rng: Random) -> None:
        self.builder, self.arithmetic, self.rng = builder, arithmetic, rng
        self.runs = len(builder.feeds)
        self.tensors: list[Tensor] = []
        """The inputs and results that a new node may read, the oldest first."""
        self.unseen: list[Tensor] = []
        """The results whose errors no later node passes on, so that they must be outputs."""
        self.steps: list[tuple[onnx.NodeProto, list[Tensor | None], list[Tensor]]] = []
        """Each node with its operands and its results."""

    def chance(self, probability: float) -> bool:
        return bool(self.rng.rand() < probability)

    def one_of(self, options: Sequence[T]) -> T:
        return options[self.rng.randint(len(options))]

    def constant(self, value: Array) -> Tensor:
        return Tensor([value] * self.runs, value, is_constant=True)

    def new_input(self, operands: Sequence[RandomOperand]) -> Tensor:
        """Random values for an operand, as it is in each run. Some are positive, as for Sqrt."""
        kind = "rising" if self.chance(0.2) else ORDINARY
        values = [fill(operand, operand.dtype or "", kind, self.rng) for operand in operands]
        return self.arithmetic.input(values)

    def operands_for(
        self, runs: Sequence[GeneratedNode], given: Mapping[int, Tensor]
    ) -> list[Tensor | None] | None:
        """A tensor for each operand of a node. None if the runs would need different constants."""
        operands: list[Tensor | None] = []
        for index, first in enumerate(runs[0].operands):
            by_run: list[Any] = [node.operands[index] for node in runs]
            tensor = None
            if index in given:
                tensor = given[index] if _is_valid_for(given[index], by_run) else None
            elif isinstance(first, RandomOperand):
                tensor = self._data_operand(by_run)
            elif first is not None and all(np.array_equal(first, other) for other in by_run):
                tensor = self.constant(first)
            if tensor is None and first is not None:
                return None
            operands.append(tensor)
        return operands

    def _data_operand(self, by_run: Sequence[RandomOperand]) -> Tensor | None:
        """An existing tensor, a new constant or a new input. Weights are mostly constants."""
        first = by_run[0]
        if not first.constant and self.chance(0.1 if first.ordinary else 0.75):
            fitting = [tensor for tensor in self.tensors if _is_valid_for(tensor, by_run)]
            if fitting:
                return self.one_of([t for t in fitting if t in self.unseen] * 2 + fitting)
        is_static = all(operand.shape == first.shape for operand in by_run)
        if (first.ordinary or first.constant) and not is_static:
            return None
        tensor = self.new_input(by_run)
        if first.ordinary and len(first.shape) > 1 and "float" in tensor.dtype:
            # A product with such weights is about as large as its data.
            scaled = [value if first.constrain else value / 4 for value in tensor.values]
            tensor = self.arithmetic.input(scaled)
        if first.constant or (is_static and self.chance(0.85 if first.ordinary else 0.6)):
            return self.constant(tensor.values[0])
        return tensor

    def add(
        self,
        op: str,
        operands: list[Tensor | None],
        attributes: Mapping[str, Any],
        outputs: Sequence[str] = ("y",),
        declared: Sequence[tuple[str, int]] = (),
        accept: Accept | None = None,
    ) -> bool:
        """Adds a node and its new operands, if its results are fit to test with."""
        trial = GraphBuilder(self.builder.opset, runs=0)
        names = [f"operand{index}" if tensor else "" for index, tensor in enumerate(operands)]
        trial.node(op, names, attributes, outputs)
        [node] = trial.pop_nodes(1)
        operands = operands[: len(node.input)]
        results = self.arithmetic.results(node, operands, [dtype for dtype, _ in declared])
        if results is None or (accept and not accept(results)):
            return False
        stem = op.rpartition(".")[2].lower()
        names = [self.name_of(tensor) if tensor else "" for tensor in operands]
        names = self.builder.node(op, names, attributes, [name and stem for name in outputs])
        for name, result in zip(names, results, strict=True):
            result.name = name
            if declared:
                self.builder.declare(name, result.dtype, result.values[0].ndim)
        self.unseen = [t for t in self.unseen if t not in operands or _hides_errors(results, t)]
        self.steps.append((node, operands, results))
        self.tensors += results
        self.unseen += results
        return True

    def name_of(self, tensor: Tensor) -> str:
        """The tensor's name. A new input or constant is first added to the graph."""
        if not tensor.name and tensor.is_constant:
            tensor.name = self.builder.constant("w", tensor.values[0])
        elif not tensor.name:
            tensor.name = self.builder.input("x", tensor.values)
            self.tensors.append(tensor)
        return tensor.name


def _is_valid_for(tensor: Tensor, by_run: Sequence[RandomOperand]) -> bool:
    """True if the tensor has the operand's type and shapes, and meets its constraint."""
    for value, operand in zip(tensor.values, by_run, strict=True):
        if value.shape != operand.shape or value.dtype != operand.dtype:
            return False
        if tensor.name and operand.constrain:  # a new input was made under that constraint
            with np.errstate(all="ignore"):
                if not np.array_equal(operand.constrain(value), value):
                    return False
    return True


def _hides_errors(results: Sequence[Tensor], operand: Tensor) -> bool:
    """True if a node removes its operand's rounding errors, as Floor does, and so a small fault."""
    return "float" in operand.dtype and max(result.error for result in results) <= operand.error / 5
