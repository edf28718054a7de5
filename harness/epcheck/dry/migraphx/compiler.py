"""MIGraphX's programs: parsed for fixed input shapes, compiled, saved, loaded and run."""

from dataclasses import dataclass, field
from pathlib import Path

from epcheck.dry import memory
from epcheck.dry.builds import Builds
from epcheck.dry.call_counts import CallCounts
from epcheck.dry.device import Device
from epcheck.dry.engine_file import pack_engine, unpack_engine
from epcheck.dry.errors import RefusalError
from epcheck.dry.graphs import GraphPort, Shape
from epcheck.dry.loader import exports
from epcheck.dry.migraphx.handles import Handles
from epcheck.dry.migraphx.values import Argument, ShapeLayout
from epcheck.dry.program import Array, Program, Programs, dtype_of, parse_model, read_array
from epcheck.dry.weights import embed_weights

_DEFAULT_DIMENSION = 1


@dataclass
class _OnnxOptions:
    shapes: dict[str, Shape] = field(default_factory=dict)
    weights_folder: Path = Path()


@dataclass(frozen=True)
class _FixedProgram:
    program: Program | None = None
    """None in a program that was created, not parsed."""
    shapes: dict[str, Shape] = field(default_factory=dict)

    def require(self) -> Program:
        if self.program is None:
            raise RefusalError("The program is empty.")
        return self.program


class Compiler:
    def __init__(
        self,
        handles: Handles,
        device: Device,
        ledger: CallCounts,
        builds: Builds,
        programs: Programs,
    ) -> None:
        self._handles = handles
        self._device = device
        self._ledger = ledger
        self._builds = builds
        self._programs = programs

    @exports("migraphx_onnx_options_create")
    def create_options(self, out: int) -> None:
        self._handles.give(out, _OnnxOptions())

    @exports("migraphx_onnx_options_set_input_parameter_shape")
    def set_input_shape(self, options: int, name: str, dims: int, rank: int) -> None:
        self._handles.get(options, _OnnxOptions).shapes[name] = memory.read_int64s(dims, rank)

    @exports("migraphx_onnx_options_set_external_data_path")
    def set_weights_folder(self, options: int, folder: str) -> None:
        self._handles.get(options, _OnnxOptions).weights_folder = Path(folder)

    @exports("migraphx_program_create")
    def create_program(self, out: int) -> None:
        self._handles.give(out, _FixedProgram())

    @exports("migraphx_parse_onnx_buffer")
    def parse(self, out: int, data: int, size: int, options: int) -> None:
        given = self._handles.get(options, _OnnxOptions)
        model = parse_model(memory.view(data, size))
        program = self._programs.get(embed_weights(model, given.weights_folder, {}), model.graph)
        shapes = {
            name: given.shapes.get(name, port.shape_with(_DEFAULT_DIMENSION))
            for name, port in program.inputs.items()
        }
        self._handles.give(out, _FixedProgram(program, shapes))

    @exports("migraphx_program_compile")
    def compile(self, handle: int) -> None:
        with self._builds.attempt():
            self._handles.get(handle, _FixedProgram).require()

    @exports("migraphx_save")
    def save(self, handle: int, path: str) -> None:
        fixed = self._handles.get(handle, _FixedProgram)
        try:
            with Path(path).open("wb") as file:
                file.writelines(pack_engine(fixed.require(), fixed.shapes))
        except OSError as error:
            raise RefusalError(f"The program can't be saved: {error}.") from error

    @exports("migraphx_load")
    def load(self, out: int, path: str) -> None:
        try:
            data = Path(path).read_bytes()
        except OSError as error:
            raise RefusalError(f"The program can't be loaded: {error}.") from error
        program, shapes = unpack_engine(memoryview(data), self._programs)
        self._ledger.count("engine_loads")
        self._handles.give(out, _FixedProgram(program, {k: tuple(v) for k, v in shapes.items()}))

    @exports("migraphx_program_get_parameter_shapes")
    def get_parameter_shapes(self, out: int, handle: int) -> None:
        """Only the inputs. With no output parameters, the provider copies what `run` returns."""
        fixed = self._handles.get(handle, _FixedProgram)
        ports = fixed.program.inputs.values() if fixed.program else ()
        self._handles.give(out, {p.name: ShapeLayout.of(p, fixed.shapes[p.name]) for p in ports})

    @exports("migraphx_program_get_output_shapes")
    def get_output_shapes(self, out: int, handle: int) -> None:
        """As declared. The provider sizes its outputs by what `run` returns, not by these."""
        fixed = self._handles.get(handle, _FixedProgram)
        ports = fixed.program.outputs if fixed.program else []
        self._handles.give(
            out, [ShapeLayout.of(p, p.shape_with(_DEFAULT_DIMENSION)) for p in ports]
        )

    @exports("migraphx_program_run", "migraphx_program_run_async")
    def run(self, out: int, handle: int, parameters: int) -> None:
        fixed = self._handles.get(handle, _FixedProgram)
        program, arguments = fixed.require(), self._handles.get(parameters, dict)
        shapes = (f"{name}:{'x'.join(map(str, shape))}" for name, shape in fixed.shapes.items())
        self._ledger.add_run(f"{program.name} for {','.join(shapes)}")
        feeds = {
            name: self._read(port, fixed.shapes[name], arguments.get(name))
            for name, port in program.inputs.items()
        }
        results = [
            Argument(ShapeLayout.of(port, result.shape), result.ctypes.data, result)
            for port, result in zip(program.outputs, program.run(feeds), strict=True)
        ]
        self._handles.give(out, results)

    def _read(self, port: GraphPort, shape: Shape, argument: Argument | None) -> Array:
        if argument is None:
            raise RefusalError(f"Parameter {port.name!r} is missing.")
        # A program from the cache can be one for larger inputs than the provider has.
        if self._device.overruns(argument.address, ShapeLayout.of(port, shape).size):
            raise RefusalError(f"Parameter {port.name!r} is smaller than its shape {list(shape)}.")
        return read_array(argument.address, dtype_of(port), shape)
