"""The dry driver's stand-in for TensorRT's IRuntime and ICudaEngine.

`@slot` gives a method's index in the real interface's vtable.
"""

from typing import ClassVar

from epcheck.dry import memory
from epcheck.dry.callbacks import Int32
from epcheck.dry.tensorrt.builder import HostMemory
from epcheck.dry.tensorrt.context import ExecutionContext
from epcheck.dry.tensorrt.objects import MAX_RANK, Dims, TensorRTLibrary, TensorRTObject, slot
from epcheck.dry.tensorrt.operators import DATA_TYPES
from epcheck.dry.tensorrt.plan import EnginePlan

_IO_MODE_INPUT, _IO_MODE_OUTPUT = 1, 2


class TensorRTRuntime(TensorRTObject):
    """An IRuntime, which loads serialized engines."""

    @slot(3)
    def deserialize_cuda_engine(self, data: int, size: int) -> int:
        plan = EnginePlan.deserialize(memory.view(data, size), self.library.programs)
        self.library.counts.count("engine_loads")
        return CudaEngine(self.library, plan).address


class CudaEngine(TensorRTObject):
    """An ICudaEngine: describes a loaded plan's inputs and outputs, and creates its contexts."""

    ignored_slots: ClassVar = {7: "getDeviceMemorySize"}

    def __init__(self, library: TensorRTLibrary, plan: EnginePlan) -> None:
        super().__init__(library)
        self._plan = plan
        self._ports = {**plan.program.inputs, **{port.name: port for port in plan.program.outputs}}

    @slot(4)
    def serialize(self) -> int:
        return HostMemory(self.library, *self._plan.serialize()).address

    @slot(5, 6)
    def create_execution_context(self) -> int:
        """Serves the variants with and without device memory, because a context needs none."""
        return ExecutionContext(self.library, self._plan).address

    @slot(10)
    def get_profile_count(self) -> int:
        return len(self._plan.profiles) or 1

    @slot(19)
    def get_tensor_shape(self, name: str) -> Dims:
        return Dims.of((self._ports[name].shape or ())[:MAX_RANK])

    @slot(20)
    def get_tensor_data_type(self, name: str) -> int:
        return DATA_TYPES[self._ports[name].element_type]

    @slot(22)
    def is_shape_inference_io(self, name: str) -> bool:
        return name in self._plan.shape_inputs

    @slot(23)
    def get_tensor_io_mode(self, name: str) -> int:
        return _IO_MODE_INPUT if name in self._plan.program.inputs else _IO_MODE_OUTPUT

    @slot(30)
    def get_io_tensor_count(self) -> int:
        return len(self._ports)

    @slot(31)
    def get_io_tensor_name(self, index: Int32) -> int:
        return self.buffers.text(list(self._ports)[index])
