"""Stands in for HIP and for the C API of MIGraphX."""

from ctypes import Structure, c_byte, c_char

from epcheck.dry import memory
from epcheck.dry.builds import Builds
from epcheck.dry.call_counts import CallCounts
from epcheck.dry.device import NAME, Device
from epcheck.dry.errors import LOG_TAG
from epcheck.dry.evaluator import CompileModel
from epcheck.dry.loader import Stubs, exports
from epcheck.dry.migraphx.compiler import Compiler
from epcheck.dry.migraphx.handles import Handles
from epcheck.dry.migraphx.values import Values
from epcheck.dry.program import Programs
from epcheck.dry.providers import find_needs
from epcheck.dry.settings import DrySettings

_STATUS_UNKNOWN_ERROR = 4

_WITHOUT_EFFECT = (
    r"hip\w+(Destroy|Synchronize|Query)",
    r"hip(GetLastError|EventRecord|StreamWaitEvent)",
    r"migraphx_(compile|file)_options_set_\w+",
    r"migraphx_(compile_options|file_options|target)_destroy",
    r"migraphx_quantize_\w+",
)
# Their first parameter receives a handle that holds nothing.
_CREATE_HANDLE = (
    r"hip(Stream|Event)Create\w*",
    r"migraphx_(compile_options|file_options|target|quantize_\w+_options)_create",
)


def install_migraphx(
    ledger: CallCounts, settings: DrySettings, compile_model: CompileModel
) -> None:
    needs = find_needs(["migraphx"])
    stubs = Stubs(needs.sonames, needs.symbols, ledger, _STATUS_UNKNOWN_ERROR)
    device, handles = Device(), Handles()
    stubs.ignore(_WITHOUT_EFFECT)
    stubs.route(_CREATE_HANDLE, device.new_handle)
    stubs.implement(device)
    stubs.implement(_Hip())
    stubs.implement(handles)
    stubs.implement(Values(handles))
    builds, programs = Builds(settings, ledger), Programs(compile_model)
    stubs.implement(Compiler(handles, device, ledger, builds, programs))


class _Properties(Structure):
    """hipDeviceProp_t, as it is since ROCm 6.0."""

    _fields_ = (
        ("name", c_char * 256),
        ("limits", c_byte * 904),
        ("architecture", c_char * 256),
        ("rest", c_byte * 56),
    )


class _Hip:
    @exports("hipGetDevicePropertiesR0600")
    def get_properties(self, out: int) -> None:
        memory.write(out, _Properties(name=NAME, architecture=b"gfx1100"))

    @exports("hipGetErrorString", "hipGetErrorName")
    def describe_error(self) -> int:
        return memory.static_text(f"{LOG_TAG} the dry driver failed this call")
