"""INetworkDefinition and ITensor. A network has inputs and outputs, but shows no layers."""

from typing import ClassVar

from epcheck.dry.callbacks import Int32
from epcheck.dry.graphs import GraphPort
from epcheck.dry.tensorrt.objects import MAX_RANK, Dims, Interface, Library, slot
from epcheck.dry.tensorrt.plan import EnginePlan


class Tensor(Interface):
    def __init__(
        self, network: "Network", port: GraphPort, *, is_shape_tensor: bool = False
    ) -> None:
        super().__init__(network.library, owner=network)
        self._port = port
        self._is_shape_tensor = is_shape_tensor

    @slot(3)
    def get_name(self) -> int:
        return self.loans.text(self._port.name)

    @slot(5)
    def get_dimensions(self) -> Dims:
        return Dims.of((self._port.shape or ())[:MAX_RANK])

    @slot(8)
    def set_dynamic_range(self) -> bool:
        return True

    @slot(21)
    def is_shape_tensor(self) -> bool:
        return self._is_shape_tensor


class Network(Interface):
    ignored: ClassVar = {12: "getNbLayers"}

    def __init__(self, library: Library) -> None:
        super().__init__(library)
        self.plan: EnginePlan | None = None
        self._inputs: list[Tensor] = []
        self._outputs: list[Tensor] = []

    def define(self, plan: EnginePlan) -> None:
        self.plan = plan
        self._inputs = [
            Tensor(self, port, is_shape_tensor=name in plan.shape_inputs)
            for name, port in plan.program.inputs.items()
        ]
        self._outputs = [Tensor(self, port) for port in plan.program.outputs]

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
