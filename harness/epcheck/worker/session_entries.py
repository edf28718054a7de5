"""Applies a target's `session_options`, the config entries that all of its sessions get."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from epcheck.records.messages import CONTEXT_ENABLE, CONTEXT_PATH
from epcheck.worker import custom_ops
from epcheck.worker.state import STATE

_FOLDER_PREFIX = "epcheck-context-"
_COMPILED_NODE = b"\x22\x09EPContext"
"""A node's `op_type` field, as protobuf writes it."""


@contextlib.contextmanager
def applied(options: Any, model: str | bytes) -> Iterator[None]:
    """Adds the target's entries and custom operators to `options`, for one session in the block.

    Entries that a check or a test has set itself are kept. If the target has ONNX Runtime save each
    compiled model, that file goes to a temporary folder.
    """
    custom_ops.register(options)
    saves_context = STATE.session_options.get(CONTEXT_ENABLE) == "1" and not _is_compiled(model)
    for key, value in STATE.session_options.items():
        if _entry(options, key) is None and (saves_context or key != CONTEXT_ENABLE):
            options.add_session_config_entry(key, value)
    if not saves_context or _has_callers_path(options):
        yield
        return
    import tempfile

    # Otherwise the compiled model is written beside the user's, and a second session is refused.
    with tempfile.TemporaryDirectory(prefix=_FOLDER_PREFIX) as folder:
        options.add_session_config_entry(CONTEXT_PATH, str(Path(folder, "model_ctx.onnx")))
        yield


def _has_callers_path(options: Any) -> bool:
    """True if the compiled model has a path, and not one that an earlier `applied` left behind."""
    path = _entry(options, CONTEXT_PATH) or ""
    return path != "" and _FOLDER_PREFIX not in path


def _is_compiled(model: str | bytes) -> bool:
    """True if the model has an EPContext node, and so can't be compiled again.

    The bytes are searched, because a worker may have no onnx to parse them with.
    """
    with contextlib.suppress(OSError):  # ONNX Runtime will say what is wrong with the file
        return _COMPILED_NODE in (Path(model).read_bytes() if isinstance(model, str) else model)
    return False


def _entry(options: Any, key: str) -> str | None:
    """The value of a config entry, or None if it isn't set."""
    try:
        return str(options.get_session_config_entry(key))
    except RuntimeError:
        return None
