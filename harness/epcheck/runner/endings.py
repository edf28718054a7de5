"""The trouble that the end of a worker process amounts to."""

import signal

from epcheck.records.observations import Phase, Trouble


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
