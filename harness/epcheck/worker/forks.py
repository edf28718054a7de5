"""Executes a request in a fork of the worker, which saves the cost of starting and importing."""

from __future__ import annotations

import gc
import importlib
import os
import platform
import sys
import tempfile

from epcheck.records.messages import Request
from epcheck.worker import serve, wire
from epcheck.worker.lifetime import die_with


def preload(modules: tuple[str, ...]) -> dict[str, str]:
    """Imports what the forks will need. Returns the versions of Python and of `modules`."""
    for name in ("epcheck.worker.calls", "epcheck.worker.threads", *modules):
        importlib.import_module(name)
    gc.freeze()  # or a collection in a fork would touch, and so copy, every page
    versions = {name: getattr(sys.modules[name], "__version__", None) for name in modules}
    return {"python": platform.python_version(), **{k: str(v) for k, v in versions.items() if v}}


def execute_in_fork(request: Request) -> tuple[int, bytes]:
    """Returns the fork's exit status, negative for a signal, and its encoded reply."""
    parent = os.getpid()
    # Not a pipe: something that the fork started might hold that open for ever.
    with tempfile.TemporaryFile() as reply:
        child = os.fork()
        if child == 0:
            try:
                die_with(parent)
                _dump_no_core()
                wire.send(reply, serve.execute(request)[0])
                os._exit(0)
            finally:
                os._exit(1)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        reply.seek(0)
        return status, reply.read()


def _dump_no_core() -> None:
    """Turns core dumps off, since these forks are expected to crash by the dozen."""
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
