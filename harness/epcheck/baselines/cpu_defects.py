"""A failure that isn't the provider's has the CPU provider's known defects.

Otherwise each vendor's first run would be red with ONNX Runtime's own bugs.
"""

from collections.abc import Callable
from dataclasses import replace

from epcheck.records.results import Result

_CPU_TARGET = "cpu"


def from_the_cpu(result: Result, judge: Callable[[Result], Result]) -> Result:
    """`judge` holds a result against the baselines, in the versions of the result's own target."""
    passed_before = "was" in result.metrics
    if not result.newly_failed or result.target == _CPU_TARGET or passed_before:
        return result
    if not (_took_no_node(result) or _fails_on_the_cpu_too(result)):
        return result
    twin = judge(replace(result, target=_CPU_TARGET))
    if not twin.known:
        return result
    blame = twin.blame if twin.blame in ("optimizer", "model") else "runtime"
    return replace(result, known=True, blame=blame, baseline=f"{twin.baseline} (known of cpu)")


def _took_no_node(result: Result) -> bool:
    places = result.metrics.get("operators")
    return isinstance(places, dict) and set(map(str, places.values())) - {"gone"} == {"cpu"}


def _fails_on_the_cpu_too(result: Result) -> bool:
    reruns = result.metrics.get("reruns")
    if result.blame == "optimizer" and isinstance(reruns, dict):
        return reruns.get("cpu") == "same"
    return result.blame == "runtime" and reruns is not None
