"""The dry driver's stand-in for TensorRT's IExecutionContext, which runs an engine.

An evaluator computes the outputs in place of the GPU. `@slot` gives a method's index in the real
interface's vtable.
"""

import ctypes
from ctypes import c_uint64, c_void_p
from typing import Any, ClassVar

import numpy as np

from epcheck.dry.callbacks import Int32
from epcheck.dry.errors import LimitError, RefusalError
from epcheck.dry.graphs import DYNAMIC, GraphPort, Shape
from epcheck.dry.program import Array, dtype_of, read_array
from epcheck.dry.tensorrt.objects import (
    MAX_RANK,
    Dims,
    TensorRTLibrary,
    TensorRTObject,
    slot,
    virtual_method,
)
from epcheck.dry.tensorrt.plan import EnginePlan

# Slots in the vtable of the provider's IOutputAllocator.
_NOTIFY_SHAPE_SLOT = 6
_REALLOCATE_OUTPUT_ASYNC_SLOT = 5
_OUTPUT_ALIGNMENT = 256


class ExecutionContext(TensorRTObject):
    """An IExecutionContext: collects the tensors' shapes and addresses, and runs the model.

    The provider asks for output shapes before it enqueues, and only running the model gives them.
    So the model runs at the first such question, and `enqueue_v3` delivers the kept outputs or
    error.
    """

    ignored_slots: ClassVar = {10: "setDeviceMemory"}

    def __init__(self, library: TensorRTLibrary, plan: EnginePlan) -> None:
        super().__init__(library)
        self._plan = plan
        self._outputs = {port.name: port for port in plan.program.outputs}
        self._profile = 0
        self._shapes = {name: port.shape or () for name, port in plan.program.inputs.items()}
        self._addresses: dict[str, int] = {}
        self._allocators: dict[str, int] = {}
        self._outcome: dict[str, Array] | LimitError | RefusalError | None = None

    @slot(17)
    def set_optimization_profile_async(self, index: Int32) -> bool:
        if not 0 <= index < (len(self._plan.profiles) or 1):
            raise RefusalError(f"The engine has no profile {index}.")
        self._profile = index
        return True

    @slot(21)
    def set_input_shape(self, name: str, dims: int) -> bool:
        shape = Dims.read(dims)
        if name not in self._plan.shape_inputs:
            self._plan.check_input(name, shape, self._profile)
        self._shapes[name] = shape
        self._outcome = None
        return True

    @slot(22)
    def get_tensor_shape(self, name: str) -> Dims:
        """The shape of an input or output. As in TensorRT, a data-dependent axis is -1."""
        if name in self._shapes:
            return Dims.of(self._shapes[name])
        outcome = self._evaluate_once()
        # This call can't fail. Any shape will do until enqueue_v3 does.
        if isinstance(outcome, Exception):
            shape = self._outputs[name].shape_with(0)[:MAX_RANK]
        else:
            shape = outcome[name].shape
        unknown = self._plan.data_dependent_axes.get(name, ())
        return Dims.of(tuple(DYNAMIC if i in unknown else size for i, size in enumerate(shape)))

    @slot(24)
    def set_tensor_address(self, name: str, address: int) -> bool:
        self._addresses[name] = address
        if name in self._shapes:
            self._outcome = None
        return True

    @slot(32)
    def set_output_allocator(self, name: str, allocator: int) -> bool:
        self._allocators[name] = allocator
        return True

    @slot(37)
    def enqueue_v3(self, stream: int) -> bool:
        """Writes the model's outputs to the provider's buffers, or fails with the model's error."""
        self.library.counts.add_run(self._plan.program.name)
        outcome, self._outcome = self._evaluate_once(), None
        if isinstance(outcome, Exception):
            raise type(outcome)(*outcome.args)
        for name, result in outcome.items():
            if name in self._allocators:
                address = self._allocate_output(name, result, stream)
            else:
                address = self._addresses.get(name, 0)
            if not address:
                raise RefusalError(f"Output {name!r} has neither an address nor an allocator.")
            ctypes.memmove(address, result.ctypes.data, result.nbytes)
        return True

    def _evaluate_once(self) -> dict[str, Array] | LimitError | RefusalError:
        """The outputs for the current inputs, or the error. The model runs only the first time."""
        if self._outcome is None:
            try:
                self._outcome = self._evaluate()
            except (LimitError, RefusalError) as error:
                # A copy: the traceback would tie the feeds and this context into a cycle.
                self._outcome = type(error)(*error.args)
        return self._outcome

    def _evaluate(self) -> dict[str, Array]:
        """Runs the model, and returns its outputs by name in the types that the device uses."""
        program = self._plan.program
        feeds = {name: self._read_input(port) for name, port in program.inputs.items()}
        for name in self._plan.shape_inputs:
            self._plan.check_input(name, tuple(feeds[name].ravel().tolist()), self._profile)
        results = {}
        for port, result in zip(program.outputs, program.run(feeds), strict=True):
            if result.ndim > MAX_RANK:
                raise RefusalError(f"Output {port.name!r} has more than {MAX_RANK} dimensions.")
            with np.errstate(all="ignore"):
                results[port.name] = result.astype(_device_dtype(port), copy=False)
        return results

    def _read_input(self, port: GraphPort) -> Array:
        shape: Shape = self._shapes[port.name]
        if DYNAMIC in shape or not self._addresses.get(port.name):
            raise RefusalError(f"Input {port.name!r} has no shape or no address.")
        array = read_array(self._addresses[port.name], _device_dtype(port), shape)
        with np.errstate(all="ignore"):
            return array.astype(dtype_of(port), copy=False)

    def _allocate_output(self, name: str, result: Array, stream: int) -> int:
        """Gets a buffer from the provider's output allocator, and tells the allocator the shape."""
        allocator, text = self._allocators[name], self.buffers.text(name)
        sizes = (c_uint64, c_uint64)
        reallocate = virtual_method(
            allocator, _REALLOCATE_OUTPUT_ASYNC_SLOT, c_uint64, c_void_p, c_void_p, *sizes, c_void_p
        )
        notify_shape = virtual_method(allocator, _NOTIFY_SHAPE_SLOT, None, c_void_p, c_void_p)
        address = reallocate(text, None, result.nbytes, _OUTPUT_ALIGNMENT, stream)
        notify_shape(text, ctypes.byref(Dims.of(result.shape)))
        return int(address)


def _device_dtype(port: GraphPort) -> np.dtype[Any]:
    """A tensor's type on the device. The provider's own kernels cast double to float and back."""
    dtype = dtype_of(port)
    return np.dtype(np.float32) if dtype == np.float64 else dtype
