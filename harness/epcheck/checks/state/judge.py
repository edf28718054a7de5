"""Turns the faults that the runs of the `state` check showed into one verdict."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from epcheck.checks.state.faults import TITLES, Fault
from epcheck.checks.state.metrics import StateMetrics
from epcheck.checks.verdicts import unless_provider_ran
from epcheck.records.observations import SessionRecord
from epcheck.records.results import Verdict


@dataclass
class StateObservation:
    """What the runs of one model have shown."""

    record: SessionRecord
    """The session that the checks share, which says where the nodes were placed."""
    faults: list[Fault] = field(default_factory=list)
    untested: list[str] = field(default_factory=list)
    """Each part that was left out, with the reason."""
    overlaps: int = 0

    @property
    def failures(self) -> list[Fault]:
        """The certain faults, the likely cause first."""
        return sorted((fault for fault in self.faults if fault.kind), key=lambda fault: fault.rank)


def judge(observation: StateObservation) -> Verdict:
    """Fails for any certain fault. A pass says which parts were left out."""
    metrics = StateMetrics(untested=observation.untested, overlaps=observation.overlaps)
    if failures := observation.failures:
        verdict = _failure(failures)
    elif observation.faults:
        verdict = Verdict("inconclusive", observation.faults[0].text)
    else:
        clauses = ["no state, stray access or growth seen", *observation.untested]
        verdict = Verdict("pass", "; not tested: ".join(clauses))
    return unless_provider_ran(observation.record, metrics.added_to(verdict))


def _failure(failures: Sequence[Fault]) -> Verdict:
    """A line for each kind of fault. A leak hides no other, since leaks come last."""
    lines: dict[str, str] = {}
    for fault in failures:
        title = TITLES[fault.name]
        if fault.kind in ("error", "crash", "timeout"):
            title = f"in the test of whether {title}"
        lines.setdefault(fault.name, f"{title}: {fault.text}")
    first = failures[0]
    verdict = Verdict("fail", "\n".join(lines.values()), first.kind, "provider", {**first.metrics})
    return StateMetrics(faults=list(lines), symptom=TITLES[first.name]).added_to(verdict)
