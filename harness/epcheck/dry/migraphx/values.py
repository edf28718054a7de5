"""The dry driver's stand-in for the shapes, arguments and containers of MIGraphX's C API."""

import math
from dataclasses import dataclass

from epcheck.dry import memory
from epcheck.dry.callbacks import Int32
from epcheck.dry.errors import LimitError
from epcheck.dry.graphs import GraphPort, Shape
from epcheck.dry.migraphx.handles import HandleTable
from epcheck.dry.program import Array, dtype_of
from epcheck.dry.protos import TensorProto
from epcheck.dry.stubs import exports

# From ONNX's element type to migraphx_shape_datatype_t.
_DATA_TYPES: dict[int, int] = {
    TensorProto.BOOL: 2,
    TensorProto.FLOAT16: 3,
    TensorProto.FLOAT: 4,
    TensorProto.DOUBLE: 5,
    TensorProto.UINT8: 6,
    TensorProto.INT8: 7,
    TensorProto.UINT16: 8,
    TensorProto.INT16: 9,
    TensorProto.INT32: 10,
    TensorProto.INT64: 11,
    TensorProto.UINT32: 12,
    TensorProto.UINT64: 13,
}


@dataclass(frozen=True)
class ShapeLayout:
    """A migraphx::shape: the element type and dimensions of a packed tensor."""

    data_type: int
    item_size: int
    lengths: Shape

    @classmethod
    def of(cls, port: GraphPort, lengths: Shape) -> "ShapeLayout":
        item_size = dtype_of(port).itemsize
        return cls(_DATA_TYPES[port.element_type], item_size, lengths)

    @property
    def size(self) -> int:
        """The tensor's size in bytes."""
        return math.prod(self.lengths) * self.item_size


@dataclass(frozen=True)
class TensorArgument:
    """A migraphx::argument: a shape, and the address of the data."""

    layout: ShapeLayout
    address: int
    array: Array | None = None
    """The array that owns the data. None if the provider owns it."""


class ValueApi:
    """The C functions on shapes and arguments, and on the lists and maps that hold them.

    `out` receives the result. The parameters that are named after an object are its handle.
    """

    def __init__(self, handles: HandleTable) -> None:
        self._handles = handles

    @exports("migraphx_shape_create_scalar")
    def create_scalar_shape(self, out: int, data_type: Int32) -> None:
        for element_type, number in _DATA_TYPES.items():
            if number == data_type:
                self._handles.create(out, ShapeLayout.of(GraphPort("", element_type, ()), ()))
                return
        raise LimitError(f"The dry driver does not model MIGraphX's type {data_type}.")

    @exports("migraphx_shape_lengths")
    def get_lengths(self, out: int, count: int, shape: int) -> None:
        self._return_array(out, count, shape, self._handles.get(shape, ShapeLayout).lengths)

    @exports("migraphx_shape_strides")
    def get_strides(self, out: int, count: int, shape: int) -> None:
        lengths = self._handles.get(shape, ShapeLayout).lengths
        strides = tuple(math.prod(lengths[axis + 1 :]) for axis in range(len(lengths)))
        self._return_array(out, count, shape, strides)

    @exports("migraphx_shape_type")
    def get_type(self, out: int, shape: int) -> None:
        memory.write_int32(out, self._handles.get(shape, ShapeLayout).data_type)

    @exports("migraphx_shape_bytes")
    def get_bytes(self, out: int, shape: int) -> None:
        memory.write_int64(out, self._handles.get(shape, ShapeLayout).size)

    @exports("migraphx_argument_create")
    def create_argument(self, out: int, shape: int, address: int) -> None:
        self._handles.create(out, TensorArgument(self._handles.get(shape, ShapeLayout), address))

    @exports("migraphx_argument_shape")
    def get_argument_shape(self, out: int, argument: int) -> None:
        self._handles.borrow(out, self._handles.get(argument, TensorArgument).layout, argument)

    @exports("migraphx_argument_buffer")
    def get_argument_buffer(self, out: int, argument: int) -> None:
        memory.write_int64(out, self._handles.get(argument, TensorArgument).address)

    @exports("migraphx_shapes_size", "migraphx_arguments_size")
    def get_list_size(self, out: int, items: int) -> None:
        memory.write_int64(out, len(self._handles.get(items, list)))

    @exports("migraphx_shapes_get", "migraphx_arguments_get")
    def get_list_item(self, out: int, items: int, index: int) -> None:
        self._handles.borrow(out, self._handles.get(items, list)[index], items)

    @exports("migraphx_program_parameter_shapes_size")
    def get_parameter_count(self, out: int, shapes: int) -> None:
        memory.write_int64(out, len(self._handles.get(shapes, dict)))

    @exports("migraphx_program_parameter_shapes_names")
    def get_parameter_names(self, out: int, shapes: int) -> None:
        buffers = self._handles.buffers(shapes)
        names = [buffers.text(name) for name in self._handles.get(shapes, dict)]
        memory.write(out, memory.pack_int64s(names))

    @exports("migraphx_program_parameter_shapes_get")
    def get_parameter_shape(self, out: int, shapes: int, name: str) -> None:
        self._handles.borrow(out, self._handles.get(shapes, dict)[name], shapes)

    @exports("migraphx_program_parameters_create")
    def create_parameters(self, out: int) -> None:
        self._handles.create(out, {})

    @exports("migraphx_program_parameters_add")
    def add_parameter(self, parameters: int, name: str, argument: int) -> None:
        self._handles.get(parameters, dict)[name] = self._handles.get(argument, TensorArgument)

    def _return_array(self, out: int, count: int, owner: int, values: Shape) -> None:
        """Writes the address and length of an array that lives as long as the handle `owner`."""
        memory.write_int64(out, self._handles.buffers(owner).int64s(values))
        memory.write_int64(count, len(values))
