"""Which model formats this build of ONNX Runtime loads."""

from __future__ import annotations

import contextlib

from epcheck.worker import sessions


def first_that_loads(models: list[bytes]) -> int | None:
    for index, model in enumerate(models):
        with contextlib.suppress(Exception):  # onnxruntime's share no other base
            sessions.compile_silently(model)
            return index
    return None
