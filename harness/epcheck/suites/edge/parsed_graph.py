"""Holds a graph that is written in ONNX's text format, for what the builder can't express."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx
import onnx.parser

from epcheck.suites.builder.graph import GraphBuilder
from epcheck.suites.builder.schemas import USUAL_OPSET
from epcheck.suites.builder.values import Array


class ParsedGraph(GraphBuilder):
    """A finished graph, from the text of its outputs and its nodes."""

    def __init__(
        self,
        outputs: str,
        nodes: str,
        inputs: Mapping[str, Sequence[Array]],
        constants: Mapping[str, Array],
    ) -> None:
        """`inputs` has each input's value in each run."""
        super().__init__(USUAL_OPSET, runs=len(next(iter(inputs.values()))))
        self._proto.MergeFrom(onnx.parser.parse_graph(f"edge () => ({outputs}) {{ {nodes} }}"))
        for name, values in inputs.items():
            self.input(name, values)
        for name, value in constants.items():
            self.constant(name, np.asarray(value))

    def model(self) -> onnx.ModelProto:
        return self._model_without_outputs()
