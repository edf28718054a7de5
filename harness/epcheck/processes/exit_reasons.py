"""The trouble that the end of a worker process amounts to."""

import re
import signal
from dataclasses import replace

from epcheck.processes.process import WorkerProcess
from epcheck.records.observations import Phase, WorkerFailure

NOT_PYTHON = "NotPython"
"""A trouble's `exception`, where the interpreter is missing, too old, or some other program."""
_RAN_AS_PYTHON = re.compile(r"^(?!SyntaxError)\w+Error: ", re.MULTILINE)


def of_process(
    process: WorkerProcess, status: int, phase: Phase, timeout: float, tail: str
) -> WorkerFailure:
    if process.timed_out:
        return too_late(phase, timeout, tail)
    failure = death(status, phase, tail)
    if process.excess:
        text = f"the worker {process.excess} and was stopped"
        failure = WorkerFailure("error", phase, text, log_tail=tail)
    # Python 3.10 would have greeted, or have missed a module such as numpy.
    if (process.excess or status >= 0) and not (process.greeted or _RAN_AS_PYTHON.search(tail)):
        return replace(failure, exception=NOT_PYTHON)
    return failure


def too_late(phase: Phase, timeout: float, tail: str) -> WorkerFailure:
    return WorkerFailure("timeout", phase, f"no answer within {timeout:g} s", log_tail=tail)


def death(status: int, phase: Phase, tail: str) -> WorkerFailure:
    if status >= 0:
        return WorkerFailure("crash", phase, f"the worker exited with status {status}", None, tail)
    name = signal_name(-status)
    if name == "SIGPROF" and phase == "call":
        return WorkerFailure("timeout", phase, "no answer within its CPU time limit", log_tail=tail)
    hint = " (out of memory?)" if name == "SIGKILL" else ""
    return WorkerFailure("crash", phase, f"the worker died of {name}{hint}", name, tail)


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
