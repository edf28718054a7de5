"""The dry driver's stand-in for a GPU: the device, memory and stream calls of CUDA and HIP.

Device memory is host memory. Every call completes at once, so streams never wait.
"""

import bisect
import ctypes
import itertools
import threading
from dataclasses import dataclass

from epcheck.dry import memory
from epcheck.dry.callbacks import Int32
from epcheck.dry.errors import LimitError, RefusalError
from epcheck.dry.stubs import exports
from epcheck.dry.usage import USAGE

DEVICE_NAME = b"epcheck dry GPU"
TOTAL_MEMORY = 8 << 30
_ALIGNMENT = 256


@dataclass(frozen=True)
class DeviceAllocation:
    """A block of device memory, or of pinned host memory."""

    start: int
    size: int
    pinned: bool
    unaligned_start: int
    """The address that libc returned, which is the one to free."""


class DryDevice:
    """The only device. It tracks allocations, so that a bad copy fails instead of crashing."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._starts: list[int] = []
        self._blocks: dict[int, DeviceAllocation] = {}
        self._used = 0
        # Small numbers have meanings of their own, such as the per-thread default stream.
        self._handles = itertools.count(0x1000, 0x10)

    def block_at(self, address: int) -> DeviceAllocation | None:
        """The allocation that contains `address`, if there is one."""
        with self._lock:
            index = bisect.bisect_right(self._starts, address) - 1
            block = self._blocks[self._starts[index]] if index >= 0 else None
        return block if block and address < block.start + block.size else None

    def overruns(self, address: int, size: int) -> bool:
        """True if `size` bytes at `address` would run past the end of their allocation.

        The bounds of the caller's own memory are unknown, so there only a null address or an
        impossible size counts.
        """
        block = self.block_at(address)
        if block is None:
            return size > (TOTAL_MEMORY if address else 0)
        return address + size > block.start + block.size

    def new_handle(self, out: int) -> None:
        """Creates a stream, event or descriptor. These hold nothing, so nothing needs freeing."""
        memory.write_int64(out, next(self._handles))

    @exports("cudaGetDeviceCount", "hipGetDeviceCount")
    def get_device_count(self, out: int) -> None:
        memory.write_int32(out, 1)

    @exports("cudaGetDevice", "cuDeviceGet", "hipGetDevice")
    def get_device(self, out: int) -> None:
        memory.write_int32(out, 0)

    @exports("cudaSetDevice", "hipSetDevice")
    def set_device(self, device: Int32) -> None:
        if device != 0:
            raise LimitError(f"The dry driver has only device 0, not device {device}.")

    @exports("cudaMemGetInfo", "cuMemGetInfo_v2", "hipMemGetInfo")
    def get_memory_info(self, free: int, total: int) -> None:
        memory.write_int64(free, TOTAL_MEMORY - self._used)
        memory.write_int64(total, TOTAL_MEMORY)

    @exports("cudaMalloc", "cudaMallocAsync", "cudaMallocFromPoolAsync", "hipMalloc")
    def allocate(self, out: int, size: int) -> None:
        self._allocate(out, size, pinned=False)

    @exports("cudaMallocHost", "cudaHostAlloc", "hipHostMalloc")
    def allocate_pinned(self, out: int, size: int) -> None:
        self._allocate(out, size, pinned=True)

    def _allocate(self, out: int, size: int, *, pinned: bool) -> None:
        memory.write_int64(out, 0)
        with self._lock:
            fits = self._used + size <= TOTAL_MEMORY
            unaligned = memory.allocate(size + _ALIGNMENT) if fits else 0
            if not unaligned:
                raise LimitError(
                    f"The dry driver can't allocate {size} more bytes "
                    f"({self._used} of its {TOTAL_MEMORY} are in use)."
                )
            start = unaligned + -unaligned % _ALIGNMENT
            bisect.insort(self._starts, start)
            self._blocks[start] = DeviceAllocation(start, size, pinned, unaligned)
            self._used += size
        if not pinned:
            USAGE.add(size)
        memory.write_int64(out, start)

    @exports("cudaFree", "cudaFreeAsync", "cudaFreeHost", "hipFree", "hipHostFree")
    def free(self, address: int) -> None:
        if not address:
            return
        with self._lock:
            block = self._blocks.pop(address, None)
            if block is None:
                raise RefusalError(f"{address:#x} is freed, but is not allocated.")
            self._starts.remove(address)
            self._used -= block.size
        if not block.pinned:
            USAGE.add(-block.size)
        memory.free(block.unaligned_start)

    @exports("cudaMemcpy", "cudaMemcpyAsync", "hipMemcpy", "hipMemcpyAsync", "hipMemcpyWithStream")
    def copy(self, target: int, source: int, size: int) -> None:
        self._check_bounds(target, size)
        self._check_bounds(source, size)
        ctypes.memmove(target, source, size)

    @exports("cudaMemcpy2DAsync")
    def copy_rows(
        self, target: int, target_pitch: int, source: int, source_pitch: int, width: int, rows: int
    ) -> None:
        for row in range(rows):
            self.copy(target + row * target_pitch, source + row * source_pitch, width)

    @exports("cudaMemset", "cudaMemsetAsync", "hipMemset", "hipMemsetAsync")
    def fill(self, target: int, value: Int32, size: int) -> None:
        self._check_bounds(target, size)
        ctypes.memset(target, value, size)

    @exports("cudaMemset2DAsync")
    def fill_rows(self, target: int, pitch: int, value: Int32, width: int, rows: int) -> None:
        for row in range(rows):
            self.fill(target + row * pitch, value, width)

    @exports("cudaLaunchHostFunc", "hipLaunchHostFunc")
    def launch_host_function(self, stream: int, function: int, argument: int) -> None:
        ctypes.CFUNCTYPE(None, ctypes.c_void_p)(function)(argument)

    def _check_bounds(self, address: int, size: int) -> None:
        if self.overruns(address, size):
            raise LimitError(
                f"The dry driver stopped an access of {size} bytes that overruns its buffer; "
                "the size may come from a kernel, and kernels do nothing here."
            )
