"""The dry driver's stand-in for the CUDA runtime and driver APIs (libcudart and libcuda).

The functions here describe a modelled GPU. The memory calls are in `dry/device.py`, because HIP
shares them.
"""

import ctypes
from ctypes import Structure, c_byte, c_char, c_float, c_int, c_size_t, c_void_p
from enum import IntEnum

from epcheck.dry import memory
from epcheck.dry.callbacks import Int32
from epcheck.dry.device import DEVICE_NAME, TOTAL_MEMORY, DryDevice
from epcheck.dry.errors import LOG_TAG
from epcheck.dry.stubs import exports

ERROR_NOT_SUPPORTED = 801

# Patterns of the functions that succeed without doing anything.
WITHOUT_EFFECT = (
    r"__cuda(Register|Unregister|Push|Pop|GetKernel|InitModule)\w*",
    r"cuda\w+(Destroy|Synchronize|Query)",
    r"cuda(GetLastError|PeekAtLastError|EventRecord\w*|StreamWaitEvent|StreamBeginCapture)",
    r"cuda(FuncSet\w+|KernelSet\w+|HostRegister|HostUnregister|LibraryUnload)",
    r"cudaMemPool(SetAttribute|TrimTo)",
    r"cu(Init|Ctx(Push|Pop|Set)\w+|DevicePrimaryCtxRelease\w*|FuncSet\w+|ModuleUnload)",
    r"cuTensorMapEncodeTiled",
)
# Patterns of the functions that write a new handle to their first parameter.
CREATE_HANDLE = (
    r"cuda(Stream|Event|MemPool)Create\w*",
    r"cuda(GraphInstantiate|LibraryLoadData|LibraryGetKernel)",
    r"cu(CtxGetCurrent|DevicePrimaryCtxRetain|ModuleLoadData|ModuleGetFunction)",
)
# Patterns of the functions that are counted as kernel launches. Replaying a graph is one, because
# the dry driver doesn't repeat what was captured.
COMPUTE = (r"(__cuda|cuda|cu)Launch(Cooperative)?Kernel\w*", r"cudaGraphLaunch")

# The modelled device: compute capability 8.6.
_MAJOR, _MINOR = 8, 6
_MULTIPROCESSORS = 16
_WARP_SIZE = 32
_THREADS_PER_BLOCK = 1024
_THREADS_PER_MULTIPROCESSOR = 1536
_SHARED_PER_BLOCK = 48 << 10
_SHARED_PER_BLOCK_OPT_IN = 99 << 10
_SHARED_PER_MULTIPROCESSOR = 100 << 10
_GRID_SIZE = (2**31 - 1, 65535, 65535)

# The keys are values of cudaDeviceAttr, which the driver API numbers in the same way.
_ATTRIBUTES = {
    5: _GRID_SIZE[0],
    6: _GRID_SIZE[1],
    7: _GRID_SIZE[2],
    8: _SHARED_PER_BLOCK,
    10: _WARP_SIZE,
    16: _MULTIPROCESSORS,
    39: _THREADS_PER_MULTIPROCESSOR,
    75: _MAJOR,
    76: _MINOR,
    81: _SHARED_PER_MULTIPROCESSOR,
    97: _SHARED_PER_BLOCK_OPT_IN,
}
# Every other attribute is a flag, or a count that gets divided by. A large number serves both.
_OTHER_ATTRIBUTES = _THREADS_PER_BLOCK


# The start of cudaDeviceProp. The rest moved between CUDA 12 and 13.
_PROPERTIES_START = (
    ("name", c_char * 256),
    ("identifiers", c_byte * 32),
    ("total_memory", c_size_t),
    ("shared_per_block", c_size_t),
    ("registers_per_block", c_int),
    ("warp_size", c_int),
    ("memory_pitch", c_size_t),
    ("threads_per_block", c_int),
    ("block_size", c_int * 3),
    ("grid_size", c_int * 3),
    ("clock_rate", c_int),
    ("constant_memory", c_size_t),
    ("major", c_int),
    ("minor", c_int),
)


class _Properties12(Structure):
    """cudaDeviceProp in CUDA 12. Byte arrays cover the fields that stay zero."""

    _fields_ = (
        *_PROPERTIES_START,
        ("texture_alignment", c_byte * 20),
        ("multiprocessors", c_int),
        ("texture_limits", c_byte * 232),
        ("threads_per_multiprocessor", c_int),
        ("features", c_int * 3),
        ("shared_per_multiprocessor", c_size_t),
        ("more_features", c_byte * 48),
        ("shared_per_block_opt_in", c_size_t),
        ("rest", c_byte * 328),
    )


class _Properties13(Structure):
    """cudaDeviceProp in CUDA 13. Byte arrays cover the fields that stay zero."""

    _fields_ = (
        *_PROPERTIES_START,
        ("texture_alignment", c_byte * 16),
        ("multiprocessors", c_int),
        ("texture_limits", c_byte * 216),
        ("threads_per_multiprocessor", c_int),
        ("features", c_int * 3),
        ("shared_per_multiprocessor", c_size_t),
        ("more_features", c_byte * 40),
        ("shared_per_block_opt_in", c_size_t),
        ("rest", c_byte * 328),
    )


PROPERTIES_BY_VERSION: dict[int, type[Structure]] = {12: _Properties12, 13: _Properties13}


class _FunctionAttributes(Structure):
    """The start of cudaFuncAttributes."""

    _fields_ = (
        ("memory_sizes", c_size_t * 3),
        ("threads_per_block", c_int),
        ("registers", c_int),
        ("ptx_version", c_int),
        ("binary_version", c_int),
    )


class _PointerAttributes(Structure):
    """cudaPointerAttributes."""

    _fields_ = (
        ("type", c_int),
        ("device", c_int),
        ("device_pointer", c_void_p),
        ("host_pointer", c_void_p),
    )


class _MemoryType(IntEnum):
    """cudaMemoryType."""

    UNREGISTERED = 0
    HOST = 1
    DEVICE = 2


class CudaRuntime:
    """The CUDA functions whose results the provider reads.

    Each method has the parameters of its C function, up to the last one that it uses.
    """

    def __init__(self, device: DryDevice, major_version: int) -> None:
        self._device = device
        self._major_version = major_version

    @exports("cudaRuntimeGetVersion", "cudaDriverGetVersion")
    def get_version(self, out: int) -> None:
        memory.write_int32(out, self._major_version * 1000)

    @exports("cudaGetDeviceProperties", "cudaGetDeviceProperties_v2")
    def get_properties(self, out: int) -> None:
        properties = PROPERTIES_BY_VERSION[self._major_version](
            name=DEVICE_NAME,
            total_memory=TOTAL_MEMORY,
            shared_per_block=_SHARED_PER_BLOCK,
            registers_per_block=65536,
            warp_size=_WARP_SIZE,
            threads_per_block=_THREADS_PER_BLOCK,
            block_size=(_THREADS_PER_BLOCK, _THREADS_PER_BLOCK, 64),
            grid_size=_GRID_SIZE,
            major=_MAJOR,
            minor=_MINOR,
            multiprocessors=_MULTIPROCESSORS,
            threads_per_multiprocessor=_THREADS_PER_MULTIPROCESSOR,
            shared_per_multiprocessor=_SHARED_PER_MULTIPROCESSOR,
            shared_per_block_opt_in=_SHARED_PER_BLOCK_OPT_IN,
        )
        memory.write(out, properties)

    @exports("cudaDeviceGetAttribute", "cuDeviceGetAttribute")
    def get_attribute(self, out: int, attribute: Int32) -> None:
        memory.write_int32(out, _ATTRIBUTES.get(attribute, _OTHER_ATTRIBUTES))

    @exports("cuDeviceTotalMem_v2")
    def get_total_memory(self, out: int) -> None:
        memory.write_int64(out, TOTAL_MEMORY)

    @exports("cudaDeviceGetStreamPriorityRange")
    def get_priority_range(self, least: int, greatest: int) -> None:
        memory.write_int32(least, 0)
        memory.write_int32(greatest, 0)

    @exports("cudaFuncGetAttributes")
    def get_function_attributes(self, out: int) -> None:
        version = _MAJOR * 10 + _MINOR
        attributes = _FunctionAttributes(
            threads_per_block=_THREADS_PER_BLOCK, ptx_version=version, binary_version=version
        )
        memory.write(out, attributes)

    @exports("cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags")
    def get_occupancy(self, out: int) -> None:
        memory.write_int32(out, 1)

    @exports("cudaPointerGetAttributes")
    def get_pointer_attributes(self, out: int, address: int) -> None:
        kind = _MemoryType.UNREGISTERED
        if block := self._device.block_at(address):
            kind = _MemoryType.HOST if block.pinned else _MemoryType.DEVICE
        memory.write(out, _PointerAttributes(kind, 0, address, address))

    @exports("cudaHostGetDevicePointer")
    def get_device_pointer(self, out: int, address: int) -> None:
        memory.write_int64(out, address)

    @exports("cudaMemPoolGetAttribute")
    def get_pool_attribute(self, pool: int, attribute: Int32, out: int) -> None:
        memory.write_int64(out, 0)

    @exports("cudaMemcpyFromSymbol")
    def copy_from_symbol(self, target: int, symbol: int, size: int) -> None:
        """Writes zeros, because the dry device has no global variables."""
        ctypes.memset(target, 0, size)

    @exports("cudaStreamIsCapturing")
    def is_capturing(self, stream: int, out: int) -> None:
        memory.write_int32(out, False)

    @exports("cudaStreamEndCapture")
    def end_capture(self, stream: int, out: int) -> None:
        self._device.new_handle(out)

    @exports("cudaEventElapsedTime")
    def get_elapsed_time(self, out: int) -> None:
        memory.write(out, c_float(0))

    @exports(
        "cudaGetErrorString",
        "cudaGetErrorName",
        "cudnnGetErrorString",
        "cublasGetStatusName",
        "cublasGetStatusString",
    )
    def describe_error(self) -> int:
        return memory.static_text(f"{LOG_TAG} the dry driver failed this call")

    @exports("cuGetErrorName", "cuGetErrorString")
    def describe_driver_error(self, error: Int32, out: int) -> None:
        memory.write_int64(out, self.describe_error())
