"""nvonnxparser::IParser: says which nodes TensorRT takes, and fills a network from a model."""

import itertools
from ctypes import Structure, c_bool, c_void_p
from pathlib import Path
from typing import ClassVar

from epcheck.dry import memory
from epcheck.dry.errors import LimitError
from epcheck.dry.program import parse_model
from epcheck.dry.protos import ModelProto
from epcheck.dry.tensorrt.network import Network
from epcheck.dry.tensorrt.objects import Interface, Library, slot
from epcheck.dry.tensorrt.operators import declined_nodes
from epcheck.dry.tensorrt.plan import EnginePlan
from epcheck.dry.tensorrt.shapes import data_dependent_outputs, shape_tensor_inputs
from epcheck.dry.weights import embed_weights


class _Vector(Structure):
    """libstdc++'s std::vector."""

    _fields_ = (("begin", c_void_p), ("end", c_void_p), ("end_of_storage", c_void_p))

    @classmethod
    def holding(cls, data: bytes) -> "_Vector":
        """The provider frees it."""
        begin = memory.allocate(len(data))
        memory.write(begin, data)
        return cls(begin, begin + len(data), begin + len(data))


class _Subgraph(Structure):
    _fields_ = (("nodes", _Vector), ("supported", c_bool))


class OnnxParser(Interface):
    destructors = (8, 9)
    ignored: ClassVar = {5: "getNbErrors", 7: "clearErrors", 11: "setFlags", 14: "setFlag"}

    def __init__(self, library: Library, network: Network) -> None:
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
        supported = self.supports_model_v2(data, size, path)
        subgraphs = [
            _Subgraph(_Vector.holding(memory.pack_int64s(nodes)), supported)
            for nodes in self._subgraphs
        ]
        memory.write(out, _Vector.holding(b"".join(map(bytes, subgraphs))))
        return supported

    @slot(17)
    def supports_model_v2(self, data: int, size: int, path: str) -> bool:
        self.load_model_proto(data, size, path)
        self._partition()
        return self._all_supported

    @slot(18)
    def get_subgraph_count(self) -> int:
        return len(self._subgraphs)

    @slot(19)
    def is_subgraph_supported(self) -> bool:
        """TensorRT vouches only for a whole model. The provider asks again about each part."""
        return self._all_supported

    @slot(20)
    def get_subgraph_nodes(self, index: int, count: int) -> int:
        memory.write_int64(count, len(self._subgraphs[index]))
        return self.loans.int64s(self._subgraphs[index])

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
        graph = self._model.graph
        declined = declined_nodes(graph, self.library.settings.declined_operators)
        runs = itertools.groupby(range(len(graph.node)), key=declined.__contains__)
        self._subgraphs = [list(nodes) for is_declined, nodes in runs if not is_declined]
        self._all_supported = not declined
