"""epcheck tells whether an ONNX Runtime execution provider is right and fast.

Cases get these objects from the fixtures `target`, `model`, `case` and `throwaway`.
PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from epcheck.api.target import Target
    from epcheck.api.throwaway import Throwaway
    from epcheck.checks.isolation.process import Compiled, LiveSession, Process
    from epcheck.checks.outcomes import CheckFailed
    from epcheck.checks.rebuilds.cache import Cache, Start
    from epcheck.checks.rebuilds.sweep import Sweep
    from epcheck.errors import InputError
    from epcheck.model.types import Model
    from epcheck.records.observations import Copies, Placement
    from epcheck.worker.heap import heap_bytes
    from epcheck.worker.sessions import open_session
    from epcheck.worker.threads import interleave, together

__version__ = "0.2.0.dev0"
__all__ = [
    "Cache",
    "CheckFailed",
    "Compiled",
    "Copies",
    "InputError",
    "LiveSession",
    "Model",
    "Placement",
    "Process",
    "Start",
    "Sweep",
    "Target",
    "Throwaway",
    "heap_bytes",
    "interleave",
    "open_session",
    "together",
]

# Imported on first use: every pytest run loads this package, and so does every worker.
_HOMES = {
    "Cache": "checks.rebuilds.cache",
    "CheckFailed": "checks.outcomes",
    "Compiled": "checks.isolation.process",
    "Copies": "records.observations",
    "InputError": "errors",
    "LiveSession": "checks.isolation.process",
    "Model": "model.types",
    "Placement": "records.observations",
    "Process": "checks.isolation.process",
    "Start": "checks.rebuilds.cache",
    "Sweep": "checks.rebuilds.sweep",
    "Target": "api.target",
    "Throwaway": "api.throwaway",
    "heap_bytes": "worker.heap",
    "interleave": "worker.threads",
    "open_session": "worker.sessions",
    "together": "worker.threads",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'epcheck' has no attribute {name!r}")
    return getattr(importlib.import_module(f"epcheck.{_HOMES[name]}"), name)
