"""The dry driver's stand-in for a serialized TensorRT engine or a saved MIGraphX program.

The format is a header, the build's metadata as JSON, and then the ONNX model. It holds the weights,
as a real engine does, so a stale cache gives stale outputs here too.
"""

import json
import struct
import zlib
from typing import Any

from epcheck.dry.errors import RefusalError
from epcheck.dry.program import Program, ProgramCache

_MAGIC = b"epcheck dry engine 1\n"
_HEADER = struct.Struct(f"<{len(_MAGIC)}sIII")  # magic, size of the JSON, the two checksums


def pack_engine(program: Program, metadata: object) -> tuple[bytes, bytes]:
    """Serializes an engine. The file comes in two parts, so that the model needn't be copied."""
    text = json.dumps(metadata).encode()
    return _HEADER.pack(_MAGIC, len(text), zlib.crc32(text), program.checksum) + text, program.data


def unpack_engine(data: memoryview, programs: ProgramCache) -> tuple[Program, Any]:
    """Returns a serialized engine's program and metadata. A damaged engine is refused."""
    damaged = RefusalError("The engine is damaged, or was not built by this dry driver.")
    if len(data) < _HEADER.size:
        raise damaged
    magic, size, text_checksum, model_checksum = _HEADER.unpack_from(data)
    text, model = data[_HEADER.size :][:size], data[_HEADER.size + size :]
    if magic != _MAGIC or zlib.crc32(text) != text_checksum:
        raise damaged
    program = programs.find(model, model_checksum)
    if program is None:
        if zlib.crc32(model) != model_checksum:
            raise damaged
        program = programs.get(bytes(model))
    return program, json.loads(bytes(text))
