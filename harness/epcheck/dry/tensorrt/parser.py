"""The dry driver's stand-in for TensorRT's ONNX parser, nvonnxparser::IParser.

`@slot` gives a method's index in the real interface's vtable.
"""

import itertools
from ctypes import Structure, c_bool, c_void_p
from pathlib import Path
from typing import ClassVar

from epcheck.dry import memory
from epcheck.dry.errors import LimitError
from epcheck.dry.program import parse_model
from epcheck.dry.protos import ModelProto
from epcheck.dry.tensorrt.network import NetworkDefinition
from epcheck.dry.tensorrt.objects import TensorRTLibrary, TensorRTObject, slot
from epcheck.dry.tensorrt.operators import declined_nodes, uncertain_operators
from epcheck.dry.tensorrt.plan import EnginePlan
from epcheck.dry.tensorrt.shapes import data_dependent_outputs, shape_tensor_inputs
from epcheck.dry.weights import embed_weights


class _StdVector(Structure):
    """libstdc++'s std::vector."""

    _fields_ = (("begin", c_void_p), ("end", c_void_p), ("end_of_storage", c_void_p))

    @classmethod
    def holding(cls, data: bytes) -> "_StdVector":
        """A vector with a copy of `data`, in memory that the provider will free."""
        begin = memory.allocate(len(data))
        memory.write(begin, data)
        return cls(begin, begin + len(data), begin + len(data))


class _SubgraphSupport(Structure):
    """SubGraph_t: the indexes of a subgraph's nodes, and whether TensorRT supports it."""

    _fields_ = (("nodes", _StdVector), ("supported", c_bool))


class OnnxParser(TensorRTObject):
    """An IParser: tells the provider which nodes TensorRT takes, and fills a network."""

    destructor_slots = (8, 9)
    ignored_slots: ClassVar = {5: "getNbErrors", 7: "clearErrors", 11: "setFlags", 14: "setFlag"}

    def __init__(self, library: TensorRTLibrary, network: NetworkDefinition) -> None:
        super().__init__(library)
        self._network = network
        self._model = ModelProto()
        self._folder = Path()
        self._weights: dict[str, memoryview] = {}
        self._subgraphs: list[list[int]] = []
        self._all_supported = False

    @slot(0)
    def parse(self, data: int, size: int, path: str) -> bool:
        return self.load_model_proto(data, size, path) and self.parse_model_proto()

    @slot(2)
    def supports_model(self, data: int, size: int, out: int, path: str) -> bool:
        """The older form of `supports_model_v2`. It writes the subgraphs to a vector at `out`."""
        supported = self.supports_model_v2(data, size, path)
        subgraphs = [
            _SubgraphSupport(_StdVector.holding(memory.pack_int64s(nodes)), supported)
            for nodes in self._subgraphs
        ]
        memory.write(out, _StdVector.holding(b"".join(map(bytes, subgraphs))))
        return supported

    @slot(17)
    def supports_model_v2(self, data: int, size: int, path: str) -> bool:
        """True if every node is supported. The subgraphs are kept for the getters below."""
        self.load_model_proto(data, size, path)
        self._partition()
        return self._all_supported

    @slot(18)
    def get_subgraph_count(self) -> int:
        return len(self._subgraphs)

    @slot(19)
    def is_subgraph_supported(self) -> bool:
        """True only if the whole model is, as in TensorRT. The provider rechecks each part."""
        return self._all_supported

    @slot(20)
    def get_subgraph_nodes(self, index: int, count: int) -> int:
        memory.write_int64(count, len(self._subgraphs[index]))
        return self.buffers.int64s(self._subgraphs[index])

    @slot(21)
    def load_model_proto(self, data: int, size: int, path: str) -> bool:
        self._model = parse_model(memory.view(data, size))
        self._folder = Path(path).parent
        return True

    @slot(22)
    def load_initializer(self, name: str, data: int, size: int) -> bool:
        self._weights[name] = memory.view(data, size)
        return True

    @slot(23)
    def parse_model_proto(self) -> bool:
        """Fills the network from the loaded model and weights. False if any node is declined."""
        self._partition()
        # The provider keeps its parser for the whole session; the model needn't stay with it.
        model, self._model = self._model, ModelProto()
        if not self._all_supported:
            return False
        data = embed_weights(model, self._folder, self._weights)
        program = self.library.programs.get(data, model.graph)
        for port in program.inputs.values():
            if port.shape is None:
                raise LimitError(f"The dry driver needs the rank of engine input {port.name!r}.")
        graph = model.graph
        self._network.define(
            EnginePlan(program, shape_tensor_inputs(graph), data_dependent_outputs(graph))
        )
        return True

    def _partition(self) -> None:
        """Splits the model's nodes into subgraphs: the runs between the declined nodes."""
        graph = self._model.graph
        declined = declined_nodes(graph, self.library.settings.declined_operators)
        self.library.counts.add_uncertain(uncertain_operators(graph))
        runs = itertools.groupby(range(len(graph.node)), key=declined.__contains__)
        self._subgraphs = [list(nodes) for is_declined, nodes in runs if not is_declined]
        self._all_supported = not declined
