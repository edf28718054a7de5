"""The trouble that the end of a worker process amounts to."""

import re
import signal
from dataclasses import replace

from epcheck.records.observations import Phase, Trouble
from epcheck.runner.process import Process

NOT_PYTHON = "NotPython"
"""A trouble's `exception`, where the interpreter is missing, too old, or some other program."""
_RAN_AS_PYTHON = re.compile(r"^(?!SyntaxError)\w+Error: ", re.MULTILINE)


def of_process(process: Process, status: int, phase: Phase, timeout: float, tail: str) -> Trouble:
    if process.timed_out:
        return too_late(phase, timeout, tail)
    trouble = death(status, phase, tail)
    if process.excess:
        text = f"the worker {process.excess} and was stopped"
        trouble = Trouble("error", phase, text, log_tail=tail)
    # Python 3.10 would have greeted, or have missed a module such as numpy.
    if (process.excess or status >= 0) and not (process.greeted or _RAN_AS_PYTHON.search(tail)):
        return replace(trouble, exception=NOT_PYTHON)
    return trouble


def too_late(phase: Phase, timeout: float, tail: str) -> Trouble:
    return Trouble("timeout", phase, f"no answer within {timeout:g} s", log_tail=tail)


def death(status: int, phase: Phase, tail: str) -> Trouble:
    if status >= 0:
        return Trouble("crash", phase, f"the worker exited with status {status}", None, tail)
    name = signal_name(-status)
    if name == "SIGPROF" and phase == "call":
        return Trouble("timeout", phase, "no answer within its CPU time limit", log_tail=tail)
    hint = " (out of memory?)" if name == "SIGKILL" else ""
    return Trouble("crash", phase, f"the worker died of {name}{hint}", name, tail)


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
