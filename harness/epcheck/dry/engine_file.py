"""The stand-in's engine format: a header, what the build fixed as JSON, then the model as it is.

It holds the weights, as a real engine does, so a stale cache gives stale answers here too.
"""

import json
import struct
import zlib
from typing import Any

from epcheck.dry.errors import RefusalError
from epcheck.dry.program import Program, Programs

_MAGIC = b"epcheck dry engine 1\n"
_HEADER = struct.Struct(f"<{len(_MAGIC)}sIII")  # magic, size of the JSON, the two checksums


def pack_engine(program: Program, facts: object) -> tuple[bytes, bytes]:
    """The file in two parts, so that the model isn't copied just to be joined."""
    text = json.dumps(facts).encode()
    return _HEADER.pack(_MAGIC, len(text), zlib.crc32(text), program.checksum) + text, program.data


def unpack_engine(data: memoryview, programs: Programs) -> tuple[Program, Any]:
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
