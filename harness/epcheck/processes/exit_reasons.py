"""Describes the end of a worker process as a `WorkerFailure`: a crash, a timeout or an error."""

import re
import signal
from dataclasses import replace

from epcheck.processes.process import WorkerProcess
from epcheck.records.observations import Phase, WorkerFailure

NOT_PYTHON = "NotPython"
"""A failure's `exception` if the interpreter is missing, too old, or some other program."""
_RAN_AS_PYTHON = re.compile(r"^(?!SyntaxError)\w+Error: ", re.MULTILINE)
_WINDOWS_CRASHES = {
    0x80000003: ("a breakpoint", "SIGTRAP"),
    0xC0000005: ("an access violation", "SIGSEGV"),
    0xC0000006: ("an error in reading a mapped file", "SIGBUS"),
    0xC0000017: ("a lack of memory", None),
    0xC000001D: ("an illegal instruction", "SIGILL"),
    0xC0000094: ("an integer division by zero", "SIGFPE"),
    0xC0000095: ("an integer overflow", "SIGFPE"),
    0xC00000FD: ("a stack overflow", "SIGSEGV"),
    0xC0000135: ("a missing DLL", None),
    0xC0000139: ("a function that is missing from a DLL", None),
    0xC0000374: ("heap corruption", "SIGABRT"),
    0xC0000409: ("an abort or a failed security check", "SIGABRT"),
    0xC0000602: ("a fail-fast exception", "SIGABRT"),
    0xC06D007E: ("a missing delay-loaded DLL", None),
    0xE06D7363: ("an uncaught C++ exception", "SIGABRT"),
}
"""What Windows' exit codes mean, each with the signal that the same fault raises on Linux."""
_FIRST_WINDOWS_CRASH = 0x80000000


def of_process(
    process: WorkerProcess, status: int, phase: Phase, timeout: float, log_tail: str
) -> WorkerFailure:
    """The failure of a process that ended during a request, by itself or through its watchdog."""
    if process.timed_out:
        return of_timeout(phase, timeout, log_tail)
    failure = of_exit_status(status, phase, log_tail)
    if process.stop_reason:
        text = f"the worker {process.stop_reason} and was stopped"
        failure = WorkerFailure("error", phase, text, log_tail=log_tail)
    # A usable Python would have sent its greeting, or raised for a missing module such as numpy.
    is_python = process.greeted or _RAN_AS_PYTHON.search(log_tail)
    if not is_python and (process.stop_reason or status >= 0):
        return replace(failure, exception=NOT_PYTHON)
    return failure


def of_timeout(phase: Phase, timeout: float, log_tail: str) -> WorkerFailure:
    return WorkerFailure("timeout", phase, f"no answer within {timeout:g} s", log_tail=log_tail)


def of_exit_status(status: int, phase: Phase, log_tail: str) -> WorkerFailure:
    """The failure that an exit status stands for. A negative status is a signal."""
    if status >= _FIRST_WINDOWS_CRASH:
        cause, like = _WINDOWS_CRASHES.get(status, ("an exception", None))
        text = f"the worker died of {cause} (0x{status:08X})"
        return WorkerFailure("crash", phase, text, like, log_tail)
    if status >= 0:
        text = f"the worker exited with status {status}"
        return WorkerFailure("crash", phase, text, log_tail=log_tail)
    name = signal_name(-status)
    if name == "SIGPROF" and phase == "call":
        text = "no answer within its CPU time limit"
        return WorkerFailure("timeout", phase, text, log_tail=log_tail)
    hint = " (out of memory?)" if name == "SIGKILL" else ""
    return WorkerFailure("crash", phase, f"the worker died of {name}{hint}", name, log_tail)


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
