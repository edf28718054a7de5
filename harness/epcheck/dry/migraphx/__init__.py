"""The dry driver's stand-in for AMD's HIP runtime and for the C API of MIGraphX."""

from ctypes import Structure, c_byte, c_char

from epcheck.dry import memory
from epcheck.dry.builds import BuildSimulator
from epcheck.dry.call_counts import CallCounts
from epcheck.dry.device import DEVICE_NAME, DryDevice
from epcheck.dry.errors import LOG_TAG
from epcheck.dry.migraphx.compiler import ProgramApi
from epcheck.dry.migraphx.handles import HandleTable
from epcheck.dry.migraphx.values import ValueApi
from epcheck.dry.program import CompileModel, ProgramCache
from epcheck.dry.provider_imports import read_imports
from epcheck.dry.settings import DrySettings
from epcheck.dry.stubs import StubLibrary, exports

_STATUS_UNKNOWN_ERROR = 4

# Patterns of the functions that succeed without doing anything.
_WITHOUT_EFFECT = (
    r"hip\w+(Destroy|Synchronize|Query)",
    r"hip(GetLastError|EventRecord|StreamWaitEvent)",
    r"migraphx_(compile|file)_options_set_\w+",
    r"migraphx_(compile_options|file_options|target)_destroy",
    r"migraphx_quantize_\w+",
)
# Patterns of the functions that write an empty handle to their first parameter.
_CREATE_HANDLE = (
    r"hip(Stream|Event)Create\w*",
    r"migraphx_(compile_options|file_options|target|quantize_\w+_options)_create",
)


def install_migraphx(
    counts: CallCounts, settings: DrySettings, compile_model: CompileModel
) -> None:
    """Loads the stub library for the MIGraphX provider, and connects its functions."""
    imports = read_imports("migraphx")
    stubs = StubLibrary(imports.sonames, imports.symbols, counts, _STATUS_UNKNOWN_ERROR)
    device, handles = DryDevice(), HandleTable()
    stubs.ignore(_WITHOUT_EFFECT)
    stubs.route(_CREATE_HANDLE, device.new_handle)
    stubs.implement(device)
    stubs.implement(_HipRuntime())
    stubs.implement(handles)
    stubs.implement(ValueApi(handles))
    builds, programs = BuildSimulator(settings, counts), ProgramCache(compile_model)
    stubs.implement(ProgramApi(handles, device, counts, builds, programs))


class _HipProperties(Structure):
    """hipDeviceProp_t since ROCm 6.0. Byte arrays cover the fields that stay zero."""

    _fields_ = (
        ("name", c_char * 256),
        ("limits", c_byte * 904),
        ("architecture", c_char * 256),
        ("rest", c_byte * 56),
    )


class _HipRuntime:
    """The HIP functions that `DryDevice` can't share with CUDA."""

    @exports("hipGetDevicePropertiesR0600")
    def get_properties(self, out: int) -> None:
        memory.write(out, _HipProperties(name=DEVICE_NAME, architecture=b"gfx1100"))

    @exports("hipGetErrorString", "hipGetErrorName")
    def describe_error(self) -> int:
        return memory.static_text(f"{LOG_TAG} the dry driver failed this call")
