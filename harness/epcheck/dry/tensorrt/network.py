"""The dry driver's stand-in for TensorRT's INetworkDefinition and ITensor.

`@slot` gives a method's index in the real interface's vtable.
"""

from typing import ClassVar

from epcheck.dry.callbacks import Int32
from epcheck.dry.graphs import GraphPort
from epcheck.dry.tensorrt.objects import MAX_RANK, Dims, TensorRTLibrary, TensorRTObject, slot
from epcheck.dry.tensorrt.plan import EnginePlan


class NetworkTensor(TensorRTObject):
    """An ITensor: an input or output of a network."""

    def __init__(
        self, network: "NetworkDefinition", port: GraphPort, *, is_shape_tensor: bool = False
    ) -> None:
        super().__init__(network.library, owner=network)
        self._port = port
        self._is_shape_tensor = is_shape_tensor

    @slot(3)
    def get_name(self) -> int:
        return self.buffers.text(self._port.name)

    @slot(5)
    def get_dimensions(self) -> Dims:
        return Dims.of((self._port.shape or ())[:MAX_RANK])

    @slot(8)
    def set_dynamic_range(self) -> bool:
        return True

    @slot(21)
    def is_shape_tensor(self) -> bool:
        return self._is_shape_tensor


class NetworkDefinition(TensorRTObject):
    """An INetworkDefinition. It shows the parsed model's inputs and outputs, but no layers."""

    ignored_slots: ClassVar = {12: "getNbLayers"}

    def __init__(self, library: TensorRTLibrary) -> None:
        super().__init__(library)
        self.plan: EnginePlan | None = None
        self._inputs: list[NetworkTensor] = []
        self._outputs: list[NetworkTensor] = []

    def define(self, plan: EnginePlan) -> None:
        """Fills the network with a model that the parser has accepted."""
        self.plan = plan
        self._inputs = [
            NetworkTensor(self, port, is_shape_tensor=name in plan.shape_inputs)
            for name, port in plan.program.inputs.items()
        ]
        self._outputs = [NetworkTensor(self, port) for port in plan.program.outputs]

    @slot(14)
    def get_input_count(self) -> int:
        return len(self._inputs)

    @slot(15)
    def get_input(self, index: Int32) -> int:
        return self._inputs[index].address

    @slot(16)
    def get_output_count(self) -> int:
        return len(self._outputs)

    @slot(17)
    def get_output(self, index: Int32) -> int:
        return self._outputs[index].address
