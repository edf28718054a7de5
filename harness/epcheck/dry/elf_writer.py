"""Writes an x86-64 shared library in which each function is a jump through a writable slot.

The dry driver, a stand-in for a vendor's GPU libraries, makes its stub libraries this way, so that
it needs no compiler.

File offsets equal addresses. The file is one executable segment (headers, strings, hash table,
symbols, code) and one writable segment (dynamic section, slots).
"""

import struct
from collections.abc import Sequence
from ctypes import sizeof
from dataclasses import dataclass

from epcheck.dry import elf_format as elf

_PAGE = 4096
_SLOT_SIZE = 8
_ET_DYN, _EM_X86_64, _EV_CURRENT = 3, 62, 1
_EXECUTE, _WRITE, _READ = 1, 2, 4
_GLOBAL_FUNCTION = 0x12
_ANY_DEFINED_SECTION = 1
_SEGMENT_COUNT = 4

_JUMP = struct.Struct("<2si")  # jmp *offset(%rip)
_JUMP_OPCODE = b"\xff\x25"
_RETURN_ZERO = b"\x31\xc0\xc3"  # xor %eax, %eax; ret


@dataclass(frozen=True)
class LibraryImage:
    """A library's bytes, and the offsets of its parts from its load address."""

    data: bytes
    functions: dict[str, int]
    slots: dict[str, int]
    """The pointer that each function jumps through. It is null until the caller fills it."""
    return_zero: int
    """The offset of a function that only returns 0."""


def write_library(
    soname: str, functions: Sequence[str] = (), needs: Sequence[str] = ()
) -> LibraryImage:
    """Makes a library that exports `functions` and links to the sonames in `needs`."""
    strings, string_offsets = _string_table([soname, *needs, *functions])
    hashes = _hash_table(functions)

    strings_start = sizeof(elf.FileHeader) + _SEGMENT_COUNT * sizeof(elf.SegmentHeader)
    hashes_start = _round_up(strings_start + len(strings), 8)
    symbols_start = _round_up(hashes_start + len(hashes), 8)
    code_start = symbols_start + (len(functions) + 1) * sizeof(elf.SymbolEntry)
    return_zero = code_start + len(functions) * _JUMP.size
    data_start = _round_up(return_zero + len(_RETURN_ZERO), _PAGE)

    entries = [
        (elf.DT_SONAME, string_offsets[soname]),
        *((elf.DT_NEEDED, string_offsets[name]) for name in needs),
        (elf.DT_HASH, hashes_start),
        (elf.DT_STRTAB, strings_start),
        (elf.DT_STRSZ, len(strings)),
        (elf.DT_SYMTAB, symbols_start),
        (elf.DT_SYMENT, sizeof(elf.SymbolEntry)),
        (elf.DT_NULL, 0),
    ]
    dynamic = b"".join(bytes(elf.DynamicEntry(tag, value)) for tag, value in entries)
    slots_start = data_start + len(dynamic)
    end = slots_start + len(functions) * _SLOT_SIZE

    code = {name: code_start + i * _JUMP.size for i, name in enumerate(functions)}
    slots = {name: slots_start + i * _SLOT_SIZE for i, name in enumerate(functions)}
    symbols = [
        elf.SymbolEntry(),
        *(_symbol(string_offsets[name], code[name]) for name in functions),
    ]
    jumps = [_JUMP.pack(_JUMP_OPCODE, slots[name] - code[name] - _JUMP.size) for name in functions]

    data = bytearray(end)
    for start, part in (
        (0, _headers(data_start, len(dynamic), end)),
        (strings_start, strings),
        (hashes_start, hashes),
        (symbols_start, b"".join(map(bytes, symbols))),
        (code_start, b"".join(jumps)),
        (return_zero, _RETURN_ZERO),
        (data_start, dynamic),
    ):
        data[start : start + len(part)] = part
    return LibraryImage(bytes(data), code, slots, return_zero)


def _headers(data_start: int, dynamic_size: int, end: int) -> bytes:
    """The file header, followed by the header of each segment."""
    header = elf.FileHeader(
        ident=elf.MAGIC_64_BIT_LITTLE_ENDIAN + bytes([_EV_CURRENT]),
        type=_ET_DYN,
        machine=_EM_X86_64,
        version=_EV_CURRENT,
        segments_offset=sizeof(elf.FileHeader),
        header_size=sizeof(elf.FileHeader),
        segment_size=sizeof(elf.SegmentHeader),
        segment_count=_SEGMENT_COUNT,
        section_size=sizeof(elf.SectionHeader),
    )
    return b"".join(
        [
            bytes(header),
            _segment(elf.PT_LOAD, _READ | _EXECUTE, 0, data_start, _PAGE),
            _segment(elf.PT_LOAD, _READ | _WRITE, data_start, end - data_start, _PAGE),
            _segment(elf.PT_DYNAMIC, _READ | _WRITE, data_start, dynamic_size, 8),
            # Without this segment, glibc assumes that the library wants an executable stack.
            _segment(elf.PT_GNU_STACK, _READ | _WRITE, 0, 0, 16),
        ]
    )


def _segment(kind: int, flags: int, start: int, size: int, alignment: int) -> bytes:
    segment = elf.SegmentHeader(type=kind, flags=flags, alignment=alignment)
    segment.offset = segment.address = segment.physical_address = start
    segment.file_size = segment.memory_size = size
    return bytes(segment)


def _symbol(name: int, address: int) -> elf.SymbolEntry:
    return elf.SymbolEntry(
        name=name,
        info=_GLOBAL_FUNCTION,
        section=_ANY_DEFINED_SECTION,
        value=address,
        size=_JUMP.size,
    )


def _string_table(names: Sequence[str]) -> tuple[bytes, dict[str, int]]:
    """The string table that holds `names`, and the offset of each name in it."""
    table = bytearray(b"\0")
    offsets = {}
    for name in names:
        offsets[name] = len(table)
        table += name.encode() + b"\0"
    return bytes(table), offsets


def _hash_table(names: Sequence[str]) -> bytes:
    """The System V symbol hash table. Every later symbol lookup in the process goes through it."""
    buckets, chains = [0] * (len(names) + 1), [0]
    for index, name in enumerate(names, start=1):
        bucket = _hash(name) % len(buckets)
        chains.append(buckets[bucket])
        buckets[bucket] = index
    words = [len(buckets), len(chains), *buckets, *chains]
    return struct.pack(f"<{len(words)}I", *words)


def _hash(name: str) -> int:
    """The System V ELF hash function."""
    value = 0
    for byte in name.encode():
        value = (value << 4) + byte
        value = (value ^ ((value & 0xF0000000) >> 24)) & 0x0FFFFFFF
    return value


def _round_up(value: int, step: int) -> int:
    return -(-value // step) * step
