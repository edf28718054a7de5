"""Run a function from a user's test file."""

from __future__ import annotations

import sys
import types
from pathlib import Path
from typing import Any

from epcheck.records.messages import Excerpt, Stack
from epcheck.worker.state import STATE


def call(excerpt: Excerpt, args: tuple[Any, ...], kwargs: dict[str, Any], stack: Stack) -> Any:
    STATE.stack_for_calls = stack
    folder = str(Path(excerpt.path).parent)
    if folder not in sys.path:
        sys.path.append(folder)
    module = sys.modules["epcheck_excerpt"] = types.ModuleType("epcheck_excerpt")
    module.__file__ = excerpt.path
    exec(compile(excerpt.source, excerpt.path, "exec", dont_inherit=True), vars(module))
    return getattr(module, excerpt.function)(*args, **kwargs)
