"""The dry driver's stand-in for the program functions of MIGraphX's C API.

A program is parsed from ONNX for fixed input shapes, and can then be compiled, saved, loaded and
run. Compiling only counts a build: an evaluator runs the ONNX model itself.
"""

from dataclasses import dataclass, field
from pathlib import Path

from epcheck.dry import memory
from epcheck.dry.builds import BuildSimulator
from epcheck.dry.call_counts import CallCounts
from epcheck.dry.device import DryDevice
from epcheck.dry.engine_file import pack_engine, unpack_engine
from epcheck.dry.errors import RefusalError
from epcheck.dry.graphs import GraphPort, Shape, all_nodes
from epcheck.dry.migraphx.handles import HandleTable
from epcheck.dry.migraphx.values import ShapeLayout, TensorArgument
from epcheck.dry.program import Array, Program, ProgramCache, dtype_of, parse_model, read_array
from epcheck.dry.stubs import exports
from epcheck.dry.weights import embed_weights

_DEFAULT_DIMENSION = 1
# The operator type of a node that the provider has fused starts with this.
_FUSED_PREFIX = "MGXKernel_"


@dataclass
class _OnnxOptions:
    """A migraphx::onnx_options: the input shapes and weights folder to parse a model with."""

    shapes: dict[str, Shape] = field(default_factory=dict)
    weights_folder: Path = Path()


@dataclass(frozen=True)
class _ShapedProgram:
    """A migraphx::program: a model, with the input shapes that it was parsed for."""

    program: Program | None = None
    """None in the empty program that `migraphx_program_create` makes."""
    shapes: dict[str, Shape] = field(default_factory=dict)

    def require(self) -> Program:
        """Returns the model's program, or refuses the call if there is none."""
        if self.program is None:
            raise RefusalError("The program is empty.")
        return self.program


class ProgramApi:
    """The C functions on programs and their parsing options."""

    def __init__(
        self,
        handles: HandleTable,
        device: DryDevice,
        counts: CallCounts,
        builds: BuildSimulator,
        programs: ProgramCache,
    ) -> None:
        self._handles = handles
        self._device = device
        self._counts = counts
        self._builds = builds
        self._programs = programs

    @exports("migraphx_onnx_options_create")
    def create_options(self, out: int) -> None:
        self._handles.create(out, _OnnxOptions())

    @exports("migraphx_onnx_options_set_input_parameter_shape")
    def set_input_shape(self, options: int, name: str, dims: int, rank: int) -> None:
        self._handles.get(options, _OnnxOptions).shapes[name] = memory.read_int64s(dims, rank)

    @exports("migraphx_onnx_options_set_external_data_path")
    def set_weights_folder(self, options: int, folder: str) -> None:
        self._handles.get(options, _OnnxOptions).weights_folder = Path(folder)

    @exports("migraphx_program_create")
    def create_program(self, out: int) -> None:
        self._handles.create(out, _ShapedProgram())

    @exports("migraphx_parse_onnx_buffer")
    def parse(self, out: int, data: int, size: int, options: int) -> None:
        """Parses a model. If the options give no shape for an input, its dynamic sizes are 1."""
        parse_options = self._handles.get(options, _OnnxOptions)
        model = parse_model(memory.view(data, size))
        for node in all_nodes(model.graph):
            # The provider fuses the body of an If or a Loop first, and then passes it on as it is.
            if node.op_type.startswith(_FUSED_PREFIX):
                raise RefusalError(f"Error: Unknown operator: {node.op_type}")
        program = self._programs.get(
            embed_weights(model, parse_options.weights_folder, {}), model.graph
        )
        shapes = {
            name: parse_options.shapes.get(name, port.shape_with(_DEFAULT_DIMENSION))
            for name, port in program.inputs.items()
        }
        self._handles.create(out, _ShapedProgram(program, shapes))

    @exports("migraphx_program_compile")
    def compile(self, handle: int) -> None:
        with self._builds.attempt():
            self._handles.get(handle, _ShapedProgram).require()

    @exports("migraphx_save")
    def save(self, handle: int, path: str) -> None:
        shaped = self._handles.get(handle, _ShapedProgram)
        try:
            with Path(path).open("wb") as file:
                file.writelines(pack_engine(shaped.require(), shaped.shapes))
        except OSError as error:
            raise RefusalError(f"The program can't be saved: {error}.") from error

    @exports("migraphx_load")
    def load(self, out: int, path: str) -> None:
        try:
            data = Path(path).read_bytes()
        except OSError as error:
            raise RefusalError(f"The program can't be loaded: {error}.") from error
        program, shapes = unpack_engine(memoryview(data), self._programs)
        self._counts.count("engine_loads")
        shapes = {name: tuple(shape) for name, shape in shapes.items()}
        self._handles.create(out, _ShapedProgram(program, shapes))

    @exports("migraphx_program_get_parameter_shapes")
    def get_parameter_shapes(self, out: int, handle: int) -> None:
        """Lists only the inputs. Without output parameters, the provider copies `run`'s results."""
        shaped = self._handles.get(handle, _ShapedProgram)
        ports = shaped.program.inputs.values() if shaped.program else ()
        self._handles.create(out, {p.name: ShapeLayout.of(p, shaped.shapes[p.name]) for p in ports})

    @exports("migraphx_program_get_output_shapes")
    def get_output_shapes(self, out: int, handle: int) -> None:
        """Lists the declared shapes. The provider sizes its outputs by `run`'s results instead."""
        shaped = self._handles.get(handle, _ShapedProgram)
        ports = shaped.program.outputs if shaped.program else []
        self._handles.create(
            out, [ShapeLayout.of(p, p.shape_with(_DEFAULT_DIMENSION)) for p in ports]
        )

    @exports("migraphx_program_run", "migraphx_program_run_async")
    def run(self, out: int, handle: int, parameters: int) -> None:
        shaped = self._handles.get(handle, _ShapedProgram)
        program, arguments = shaped.require(), self._handles.get(parameters, dict)
        shapes = (f"{name}:{'x'.join(map(str, shape))}" for name, shape in shaped.shapes.items())
        self._counts.add_run(f"{program.name} for {','.join(shapes)}")
        feeds = {
            name: self._read_input(port, shaped.shapes[name], arguments.get(name))
            for name, port in program.inputs.items()
        }
        results = [
            TensorArgument(ShapeLayout.of(port, result.shape), result.ctypes.data, result)
            for port, result in zip(program.outputs, program.run(feeds), strict=True)
        ]
        self._handles.create(out, results)

    def _read_input(self, port: GraphPort, shape: Shape, argument: TensorArgument | None) -> Array:
        """Copies an input from the provider's buffer, at the shape that the program expects."""
        if argument is None:
            raise RefusalError(f"Parameter {port.name!r} is missing.")
        # A cached program may have been compiled for larger inputs than the provider passes.
        if self._device.overruns(argument.address, ShapeLayout.of(port, shape).size):
            raise RefusalError(f"Parameter {port.name!r} is smaller than its shape {list(shape)}.")
        return read_array(argument.address, dtype_of(port), shape)
