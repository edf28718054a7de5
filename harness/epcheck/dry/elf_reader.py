"""Reads what an ELF64 shared library needs from other libraries, without loading it.

The dry driver, a stand-in for a vendor's GPU libraries, learns from this what it must supply to a
provider. Every function raises ValueError for a file that is not sound ELF64, and OSError for a
file that can't be read.
"""

import ctypes
import mmap
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from epcheck.dry import elf_format as elf

_Record = TypeVar("_Record", bound=ctypes.LittleEndianStructure)


def needed_libraries(path: Path) -> list[str]:
    """The sonames of the libraries that the file links to (DT_NEEDED), in order."""
    with _open(path) as file:
        entries = file.dynamic_entries()
        tables = [entry.value for entry in entries if entry.tag == elf.DT_STRTAB]
        if not tables:
            return []
        strings = file.offset_of(tables[0])
        return [file.string(strings + e.value) for e in entries if e.tag == elf.DT_NEEDED]


def imported_symbols(path: Path) -> list[str]:
    """The names of the dynamic symbols that the file uses but doesn't define."""
    names = []
    with _open(path) as file:
        sections = file.sections()
        for section in sections:
            if section.type != elf.SHT_DYNSYM:
                continue
            for symbol in file.table(elf.SymbolEntry, section.offset, section.size):
                if symbol.section == elf.SHN_UNDEF and symbol.name:
                    names.append(file.string(sections[section.link].offset + symbol.name))
    return names


def constant_strings(path: Path, pattern: str) -> list[str]:
    """The matches of `pattern` that end a C string in `.rodata`.

    Such strings are the only trace of the functions that the library will fetch with dlsym.
    """
    regex = re.compile(f"(?:{pattern})(?=\\x00)".encode())
    matches = []
    with _open(path) as file:
        sections = file.sections()
        for section in sections:
            names = sections[file.header.section_names_index]
            if file.string(names.offset + section.name) == ".rodata":
                matches += regex.findall(file.data, section.offset, section.offset + section.size)
    return [match.decode() for match in matches]


class _ElfFile:
    """The tables and strings of an ELF64 file that is mapped into memory."""

    def __init__(self, data: mmap.mmap) -> None:
        if data[: len(elf.MAGIC_64_BIT_LITTLE_ENDIAN)] != elf.MAGIC_64_BIT_LITTLE_ENDIAN:
            raise ValueError("wrong magic number")
        self.data = data
        self.header = elf.FileHeader.from_buffer_copy(data)

    def table(self, record: type[_Record], offset: int, size: int) -> list[_Record]:
        """The array of `record` structures that fills `size` bytes at `offset`."""
        starts = range(offset, offset + size, ctypes.sizeof(record))
        return [record.from_buffer_copy(self.data, start) for start in starts]

    def segments(self) -> list[elf.SegmentHeader]:
        size = self.header.segment_count * ctypes.sizeof(elf.SegmentHeader)
        return self.table(elf.SegmentHeader, self.header.segments_offset, size)

    def sections(self) -> list[elf.SectionHeader]:
        size = self.header.section_count * ctypes.sizeof(elf.SectionHeader)
        return self.table(elf.SectionHeader, self.header.sections_offset, size)

    def dynamic_entries(self) -> list[elf.DynamicEntry]:
        """The dynamic section's entries, found through the segments: sections are optional."""
        for segment in self.segments():
            if segment.type == elf.PT_DYNAMIC:
                entries = self.table(elf.DynamicEntry, segment.offset, segment.file_size)
                return entries[: [entry.tag for entry in entries].index(elf.DT_NULL)]
        return []

    def offset_of(self, address: int) -> int:
        """The file offset of a virtual address."""
        for segment in self.segments():
            if segment.type == elf.PT_LOAD and 0 <= address - segment.address < segment.file_size:
                return int(segment.offset + address - segment.address)
        raise ValueError(f"address {address:#x} is in no segment")

    def string(self, offset: int) -> str:
        end = self.data.find(b"\0", offset)
        if end < 0:
            raise ValueError("a string runs past the end")
        return self.data[offset:end].decode()


@contextmanager
def _open(path: Path) -> Iterator[_ElfFile]:
    """Maps the file, and turns any parsing error in the block into a ValueError that names it."""
    try:
        # Mapped, not read: the CUDA provider is hundreds of megabytes.
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            yield _ElfFile(data)
    except (ValueError, IndexError, OverflowError) as error:
        raise ValueError(f"{path} is not a sound ELF64 file: {error}") from error
