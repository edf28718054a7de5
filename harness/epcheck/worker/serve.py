"""The worker's main loop: it reads a request, executes it and writes the reply."""

from __future__ import annotations

import importlib
import os
import sys
import traceback
from typing import NoReturn

from epcheck.records.messages import Reply, Request, WorkerException
from epcheck.worker import batches, wire
from epcheck.worker.lifetime import die_with
from epcheck.worker.state import STATE

# These work on one session at a time. Others, and a user's function, may need a bare process.
_MODULES_THAT_KEEP_THE_BUILDER = tuple(
    f"epcheck.worker.{name}" for name in ("sessions", "bindings", "graphs", "repetition")
)


def serve(parent: int) -> NoReturn:
    """Serves single requests and batches from standard input, until the harness closes it."""
    die_with(parent)
    # Native code prints where it likes, so the protocol moves off the standard descriptors.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb", wire.BUFFER)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    wire.send(replies, [wire.GREETING])
    while True:
        try:
            message = wire.receive(requests)
        except EOFError:
            os._exit(0)
        if isinstance(message, Request):
            wire.send(replies, execute(message)[0])
        else:
            for frames in batches.replies(message, execute):
                wire.send(replies, frames)


def execute(request: Request) -> tuple[wire.Frames, bool]:
    """Calls the requested function. Returns the encoded reply, and False if the call raised."""
    try:
        if request.module != "epcheck.worker.sessions":
            STATE.idle_session = None  # other work must not find a session alive
        if request.module not in _MODULES_THAT_KEEP_THE_BUILDER:
            STATE.builder_session = None
        module = sys.modules.get(request.module) or importlib.import_module(request.module)
        value = getattr(module, request.function)(*request.args)
        return wire.encode(Reply(value, driver=STATE.take_driver_activity())), True
    except Exception as error:
        raised = WorkerException(type(error).__name__, str(error), _traceback_outside_worker(error))
        return wire.encode(Reply(raised=raised, driver=STATE.take_driver_activity())), False
    finally:
        sys.stdout.flush()
        sys.stderr.flush()


def _traceback_outside_worker(error: Exception) -> str:
    """Formats the error's traceback without the frames of this package."""
    worker_folder = os.path.dirname(__file__) + os.sep  # noqa: PTH120
    frames = traceback.extract_tb(error.__traceback__)
    outside = [frame for frame in frames if not frame.filename.startswith(worker_folder)]
    return "".join(traceback.format_list(outside))
