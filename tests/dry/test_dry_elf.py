"""The ELF reader and writer, with which the dry driver makes its stub libraries."""

import importlib.util
from pathlib import Path

import pytest

from epcheck.dry.elf_reader import imported_symbols, needed_libraries
from epcheck.dry.elf_writer import write_library

LIBRARY = write_library("libx.so", ["f"], needs=["liba.so.1", "libb.so"]).data


def test_needed_libraries_are_found_without_section_headers(tmp_path):
    path = tmp_path / "libx.so"
    path.write_bytes(LIBRARY)
    assert needed_libraries(path) == ["liba.so.1", "libb.so"]


@pytest.mark.usefixtures("dry")
def test_a_real_provider_is_read():
    package = Path(importlib.util.find_spec("onnxruntime").origin).parent
    provider = package / "capi" / "libonnxruntime_providers_tensorrt.so"
    assert "libnvinfer.so.10" in needed_libraries(provider)
    assert "createInferBuilder_INTERNAL" in imported_symbols(provider)


@pytest.mark.parametrize(
    "data",
    [b"", b"MZ not an ELF file", LIBRARY[:20], LIBRARY[:400]],
    ids=["empty", "other format", "cut in the header", "cut before the dynamic section"],
)
def test_a_broken_file_is_named(tmp_path, data):
    path = tmp_path / "broken.so"
    path.write_bytes(data)
    with pytest.raises(ValueError, match=r"broken\.so is not a sound ELF64 file"):
        needed_libraries(path)
