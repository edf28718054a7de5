"""Registers the user's libraries of custom operators, which every session needs anew."""

from __future__ import annotations

import contextlib
from typing import Any

import onnxruntime as ort

from epcheck.records.messages import CUSTOM_OPS_KEY
from epcheck.worker.plugins import CannotOpenError
from epcheck.worker.state import STATE

_REGISTERED = "epcheck.custom_ops_registered"


def load(libraries: tuple[str, ...]) -> None:
    """Loads the libraries for the rest of the process. Raises if one can't be loaded."""
    STATE.custom_op_libraries = libraries
    if not libraries:
        return
    # ONNX Runtime unloads a library with the last options that have it.
    STATE.custom_op_holder = ort.SessionOptions()
    try:
        register(STATE.custom_op_holder)
    except Exception as error:  # onnxruntime's exceptions share no narrower base
        raise CannotOpenError(f"`{CUSTOM_OPS_KEY}`: {error}") from error


def register(options: Any) -> None:
    """Adds the libraries' operators to session options, unless those have them already."""
    if not STATE.custom_op_libraries:
        return
    # A test may use its options for several sessions, and a second registration is an error.
    with contextlib.suppress(RuntimeError):
        options.get_session_config_entry(_REGISTERED)
        return
    for library in STATE.custom_op_libraries:
        options.register_custom_ops_library(library)
    options.add_session_config_entry(_REGISTERED, "1")
