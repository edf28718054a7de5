"""A target's `session_options`, which every session of its worker gets."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from epcheck.worker.state import STATE

_SAVES, _SAVED_AS = "ep.context_enable", "ep.context_file_path"
_PREFIX = "epcheck-context-"
_COMPILED_NODE = b"\x22\x09EPContext"
"""A node's `op_type` field, as protobuf writes it."""


@contextlib.contextmanager
def laid_under(options: Any, model: str | bytes) -> Iterator[None]:
    """For the creation of one session. What a check or a case has set itself stays."""
    saves = STATE.session_options.get(_SAVES) == "1" and not _is_compiled(model)
    for key, value in STATE.session_options.items():
        if _entry(options, key) is None and (saves or key != _SAVES):
            options.add_session_config_entry(key, value)
    if not saves or _PREFIX not in (_entry(options, _SAVED_AS) or _PREFIX):
        yield
        return
    import tempfile

    # Otherwise the compiled model is written beside the user's, and a second session is refused.
    with tempfile.TemporaryDirectory(prefix=_PREFIX) as folder:
        options.add_session_config_entry(_SAVED_AS, str(Path(folder, "model_ctx.onnx")))
        yield


def _is_compiled(model: str | bytes) -> bool:
    """Such a model can't be compiled again. A worker has no onnx to parse it with."""
    with contextlib.suppress(OSError):  # ONNX Runtime will say what is wrong with the file
        return _COMPILED_NODE in (Path(model).read_bytes() if isinstance(model, str) else model)
    return False


def _entry(options: Any, key: str) -> str | None:
    try:
        return str(options.get_session_config_entry(key))
    except RuntimeError:
        return None
