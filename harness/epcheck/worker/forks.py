"""Forks the worker, for one request or as a new worker, which saves starting and importing."""

from __future__ import annotations

import gc
import importlib
import os
import platform
import sys
import tempfile
import traceback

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


def start_worker(requests: str, replies: str, log: str) -> int:
    """Forks a worker whose standard streams are the files at these paths. Returns its id."""
    modes = {requests: os.O_RDONLY, replies: os.O_WRONLY, log: os.O_RDWR | os.O_APPEND}
    streams = [os.open(path, mode) for path, mode in modes.items()]
    gc.freeze()
    parent, child = os.getpid(), os.fork()
    if child == 0:
        try:
            os.setpgid(0, 0)
            for standard, stream in enumerate(streams):
                os.dup2(stream, standard)
                os.close(stream)
            serve.serve(parent)
        except Exception:  # the caller would send it to the harness as the server's reply
            traceback.print_exc()
            os._exit(1)
    os.setpgid(child, child)  # here too, so that the group exists when the harness gets the id
    for stream in streams:
        os.close(stream)
    return child


def exit_status(worker: int) -> int | None:
    """The status of a worker from `start_worker`, negative for a signal. None if it still runs."""
    ended, status = os.waitpid(worker, os.WNOHANG)
    return os.waitstatus_to_exitcode(status) if ended else None


def _dump_no_core() -> None:
    """Turns core dumps off, since these forks are expected to crash by the dozen."""
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
