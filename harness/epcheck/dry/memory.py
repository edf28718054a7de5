"""Raw access to this process's memory, with addresses as plain ints.

The dry driver, a stand-in for a vendor's GPU libraries, uses it to read the arguments of C calls
and to fill in their results.
"""

import ctypes
import functools
from collections.abc import Sequence
from ctypes import c_int32, c_int64, c_size_t, c_uint64, c_void_p
from typing import Any

POINTER_SIZE = ctypes.sizeof(c_void_p)
_HugeByteArray = ctypes.c_ubyte * (1 << 46)
"""An array type that is longer than any buffer. It is only laid over addresses, never allocated."""

_libc = ctypes.CDLL(None)
_libc.calloc.argtypes = (c_size_t, c_size_t)
_libc.calloc.restype = c_uint64
_libc.free.argtypes = (c_void_p,)
_libc.free.restype = None


def allocate(size: int) -> int:
    """The address of new zeroed memory, or 0 if there is none. Python never frees it by itself."""
    return int(_libc.calloc(1, max(size, 1)))


def free(address: int) -> None:
    _libc.free(address)


def view(address: int, size: int) -> memoryview:
    """The bytes at an address, not copied. They are valid only while their owner keeps them."""
    if not size:
        return memoryview(b"")
    # ctypes would make and keep a new array type for every size, so one huge type is sliced.
    return memoryview(_HugeByteArray.from_address(address)).cast("B")[:size]


def write(address: int, data: Any) -> None:
    """Copies bytes, or a ctypes value, to an address."""
    raw = bytes(data)
    ctypes.memmove(address, raw, len(raw))


def write_int32(address: int, value: int) -> None:
    """Fills an out-parameter, unless it is null: C callers pass null for unwanted results."""
    if address:
        c_int32.from_address(address).value = value


def write_int64(address: int, value: int) -> None:
    """Fills an out-parameter that is a size or a pointer, unless it is null."""
    if address:
        c_int64.from_address(address).value = value


def read_pointer(address: int) -> int:
    return c_uint64.from_address(address).value


def read_int32s(address: int, count: int) -> tuple[int, ...]:
    return tuple(view(address, 4 * count).cast("i"))


def read_int64s(address: int, count: int) -> tuple[int, ...]:
    return tuple(view(address, 8 * count).cast("q"))


def pack_int64s(values: Sequence[int]) -> bytes:
    return b"".join(bytes(c_int64(value)) for value in values)


@functools.cache
def static_text(text: str) -> int:
    """The address of a C string that is never freed."""
    data = text.encode()
    address = allocate(len(data) + 1)
    write(address, data)
    return address


class BufferPool:
    """Owns the strings and arrays whose addresses are returned to native code.

    The addresses stay valid for as long as the pool lives.
    """

    def __init__(self) -> None:
        self._buffers: dict[bytes, ctypes.Array[ctypes.c_char]] = {}

    def text(self, text: str) -> int:
        """The address of a C string with this text."""
        return self._address_of(text.encode(errors="surrogateescape"))

    def int64s(self, values: Sequence[int]) -> int:
        """The address of a C array with these values."""
        return self._address_of(pack_int64s(values))

    def _address_of(self, data: bytes) -> int:
        return ctypes.addressof(self._buffers.setdefault(data, ctypes.create_string_buffer(data)))
