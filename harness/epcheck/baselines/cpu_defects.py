"""Lets the CPU provider's known defects excuse another target's failure, if the CPU caused it.

In a shipped case, `diagnose.ort_faults` excuses such a failure without any baseline.
"""

from collections.abc import Callable
from dataclasses import replace

from epcheck.records.observations import SessionRecord
from epcheck.records.results import Result

_CPU_TARGET = "cpu"


def from_the_cpu(
    result: Result, record: SessionRecord, judge: Callable[[Result], Result]
) -> Result:
    """Marks a new failure as known if the CPU caused it and a baseline lists it for `cpu`.

    `record` is the failed session's. `judge` applies the baselines to a result, with the versions
    of the result's real target.
    """
    passed_before = "was" in result.metrics
    if result.status != "fail" or result.known or result.target == _CPU_TARGET or passed_before:
        return result
    took_no_node = record.fell_back and not record.capability_error
    if not (result.ort_fault or took_no_node or _fails_on_the_cpu_too(result)):
        return result
    as_cpu = judge(replace(result, target=_CPU_TARGET))
    if not as_cpu.known:
        return result
    blame = as_cpu.blame if as_cpu.blame in ("optimizer", "model") else "runtime"
    return replace(result, known=True, blame=blame, baseline=f"{as_cpu.baseline} (known of cpu)")


def _fails_on_the_cpu_too(result: Result) -> bool:
    """True if the reruns that assigned the blame saw the failure on the CPU provider."""
    reruns = result.metrics.get("reruns")
    if reruns is None:
        return False
    if result.blame == "optimizer":
        return bool(reruns.get("cpu") == "same")
    return result.blame == "runtime"
