"""Answer a request in a copy of this process, which is spared the cost of starting and imports."""

from __future__ import annotations

import importlib
import os
import sys
import tempfile

from epcheck.records.messages import Request
from epcheck.worker import serve, wire
from epcheck.worker.lifetime import die_with


def preload(modules: tuple[str, ...]) -> None:
    for name in ("epcheck.worker.calls", *modules):
        importlib.import_module(name)


def in_a_fork(request: Request) -> tuple[int, bytes]:
    """The copy's exit status, negative for a signal, and its reply as it goes on the wire."""
    parent = os.getpid()
    # Not a pipe: something that the copy started might hold that open for ever.
    with tempfile.TemporaryFile() as reply:
        child = os.fork()
        if child == 0:
            try:
                die_with(parent)
                frames = serve.answer(request)
                sys.stdout.flush()
                sys.stderr.flush()
                wire.send(reply, frames)
                os._exit(0)
            finally:
                os._exit(1)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        reply.seek(0)
        return status, reply.read()
