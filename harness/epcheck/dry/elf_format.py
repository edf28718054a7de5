"""The ELF64 structures and constants that `elf_reader` and `elf_writer` share.

The dry driver, a stand-in for a vendor's GPU libraries, reads ELF to learn what a provider imports,
and writes ELF to supply it.
"""

from ctypes import LittleEndianStructure, c_char, c_int64, c_uint8, c_uint16, c_uint32, c_uint64

MAGIC_64_BIT_LITTLE_ENDIAN = b"\x7fELF\x02\x01"

PT_LOAD, PT_DYNAMIC, PT_GNU_STACK = 1, 2, 0x6474E551
SHT_DYNSYM = 11
SHN_UNDEF = 0
DT_NULL, DT_NEEDED, DT_HASH, DT_STRTAB, DT_SYMTAB = 0, 1, 4, 5, 6
DT_STRSZ, DT_SYMENT, DT_SONAME = 10, 11, 14


class FileHeader(LittleEndianStructure):
    """Elf64_Ehdr: the header at the start of the file."""

    _fields_ = (
        ("ident", c_char * 16),
        ("type", c_uint16),
        ("machine", c_uint16),
        ("version", c_uint32),
        ("entry", c_uint64),
        ("segments_offset", c_uint64),
        ("sections_offset", c_uint64),
        ("flags", c_uint32),
        ("header_size", c_uint16),
        ("segment_size", c_uint16),
        ("segment_count", c_uint16),
        ("section_size", c_uint16),
        ("section_count", c_uint16),
        ("section_names_index", c_uint16),
    )


class SegmentHeader(LittleEndianStructure):
    """Elf64_Phdr: describes a segment, which the dynamic loader maps or reads."""

    _fields_ = (
        ("type", c_uint32),
        ("flags", c_uint32),
        ("offset", c_uint64),
        ("address", c_uint64),
        ("physical_address", c_uint64),
        ("file_size", c_uint64),
        ("memory_size", c_uint64),
        ("alignment", c_uint64),
    )


class SectionHeader(LittleEndianStructure):
    """Elf64_Shdr: describes a section, such as a symbol table."""

    _fields_ = (
        ("name", c_uint32),
        ("type", c_uint32),
        ("flags", c_uint64),
        ("address", c_uint64),
        ("offset", c_uint64),
        ("size", c_uint64),
        ("link", c_uint32),
        ("info", c_uint32),
        ("alignment", c_uint64),
        ("entry_size", c_uint64),
    )


class SymbolEntry(LittleEndianStructure):
    """Elf64_Sym: an entry of a symbol table."""

    _fields_ = (
        ("name", c_uint32),
        ("info", c_uint8),
        ("other", c_uint8),
        ("section", c_uint16),
        ("value", c_uint64),
        ("size", c_uint64),
    )


class DynamicEntry(LittleEndianStructure):
    """Elf64_Dyn: an entry of the dynamic section."""

    _fields_ = (("tag", c_int64), ("value", c_uint64))
