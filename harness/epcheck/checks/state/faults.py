"""The faults that `state` looks for, and the rule for outputs that should have been the same."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from epcheck.records.results import Kind, Verdict
from epcheck.worker.bit_equality import identical

Outputs = Mapping[str, Any]

TITLES = {
    "input_changed": "a run changes its input",
    "overrun": "a run writes outside its output",
    "unwritten": "a run leaves output elements unwritten",
    "overread": "a run reads outside its input",
    "output_changed": "a returned output changes afterwards",
    "history": "the result depends on earlier runs",
    "buffers": "the result depends on the output's buffer",
    "live_sessions": "a session is affected by another that is alive",
    "later_session": "a session is affected by an earlier one",
    "threads": "two threads on one session disturb each other",
    "session_threads": "two sessions on two threads disturb each other",
    "run_leak": "runs leak",
    "session_leak": "sessions leak",
}
"""By the name in `metrics.faults`. A fault comes before those that it may cause."""


@dataclass(frozen=True)
class Fault:
    """One thing that went wrong."""

    name: str
    """Its key in `TITLES`."""
    text: str
    kind: Kind | None = "invariant"
    """None if it can't be told whether this is wrong."""
    metrics: Mapping[str, Any] = field(default_factory=dict)

    @property
    def rank(self) -> int:
        return list(TITLES).index(self.name)


def of_difference(
    name: str,
    outputs: tuple[Outputs, Outputs],
    runs: tuple[str, str],
    parity: Callable[[Outputs, list[str]], Verdict],
) -> Fault | None:
    """The fault, if two runs on the same inputs differ by more than rounding.

    `runs` says how each of the `outputs` came about. `parity` judges some of a run's outputs, and
    is called only where bits differ. If both runs are wrong, that is for the check `parity`.
    """
    one, other = outputs
    differing = [output for output in one if not identical(one[output], other.get(output))]
    if not differing:
        return None
    verdicts = [parity(each, differing) for each in outputs]
    failed = [verdict.status == "fail" for verdict in verdicts]
    if failed.count(True) == 1:
        wrong = failed.index(True)
        text = f"{runs[wrong]}, {verdicts[wrong].message}; it is right {runs[1 - wrong]}"
        return Fault(name, text, "mismatch", {"output": verdicts[wrong].metrics.get("output")})
    doubts = [verdict.message for verdict in verdicts if verdict.status != "pass"]
    if not doubts:
        return None
    why = "both are wrong: see parity" if all(failed) else doubts[0]
    return Fault(name, f"output {differing[0]!r} differs {runs[0]} and {runs[1]} ({why})", None)
