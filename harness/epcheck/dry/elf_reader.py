"""Reads what an ELF64 shared library asks of other libraries, without loading it.

Every function raises ValueError for a file that is not sound ELF64, and OSError for one that
can't be read.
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
    """The DT_NEEDED sonames, in order."""
    with _open(path) as file:
        entries = file.dynamic_entries()
        tables = [entry.value for entry in entries if entry.tag == elf.DT_STRTAB]
        if not tables:
            return []
        strings = file.offset_of(tables[0])
        return [file.string(strings + e.value) for e in entries if e.tag == elf.DT_NEEDED]


def imported_symbols(path: Path) -> list[str]:
    """The undefined dynamic symbols."""
    with _open(path) as file:
        sections = file.sections()
        return [
            file.string(sections[table.link].offset + symbol.name)
            for table in sections
            if table.type == elf.SHT_DYNSYM
            for symbol in file.table(elf.Symbol, table.offset, table.size)
            if symbol.section == elf.SHN_UNDEF and symbol.name
        ]


def constant_strings(path: Path, pattern: str) -> list[str]:
    """The C strings in `.rodata` that end in a match: the only trace of what dlsym will fetch."""
    wanted = re.compile(f"(?:{pattern})(?=\\x00)".encode())
    with _open(path) as file:
        sections = file.sections()
        return [
            match.decode()
            for section in sections
            if file.string(sections[file.header.section_names_index].offset + section.name)
            == ".rodata"
            for match in wanted.findall(file.data, section.offset, section.offset + section.size)
        ]


class _File:
    def __init__(self, data: mmap.mmap) -> None:
        if data[: len(elf.MAGIC_64_BIT_LITTLE_ENDIAN)] != elf.MAGIC_64_BIT_LITTLE_ENDIAN:
            raise ValueError("wrong magic number")
        self.data = data
        self.header = elf.FileHeader.from_buffer_copy(data)

    def table(self, record: type[_Record], offset: int, size: int) -> list[_Record]:
        starts = range(offset, offset + size, ctypes.sizeof(record))
        return [record.from_buffer_copy(self.data, start) for start in starts]

    def segments(self) -> list[elf.Segment]:
        size = self.header.segment_count * ctypes.sizeof(elf.Segment)
        return self.table(elf.Segment, self.header.segments_offset, size)

    def sections(self) -> list[elf.Section]:
        size = self.header.section_count * ctypes.sizeof(elf.Section)
        return self.table(elf.Section, self.header.sections_offset, size)

    def dynamic_entries(self) -> list[elf.DynamicEntry]:
        """Found through the segments, as the loader does: section headers are optional."""
        for segment in self.segments():
            if segment.type == elf.PT_DYNAMIC:
                entries = self.table(elf.DynamicEntry, segment.offset, segment.file_size)
                return entries[: [entry.tag for entry in entries].index(elf.DT_NULL)]
        return []

    def offset_of(self, address: int) -> int:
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
def _open(path: Path) -> Iterator[_File]:
    try:
        # Mapped, not read: the CUDA provider is hundreds of megabytes.
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            yield _File(data)
    except (ValueError, IndexError, OverflowError) as error:
        raise ValueError(f"{path} is not a sound ELF64 file: {error}") from error
