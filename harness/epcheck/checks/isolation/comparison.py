"""Compares the records of two sessions, and words the verdicts on sessions that share a process."""

from collections.abc import Sequence
from dataclasses import replace

from epcheck.checks.isolation.metrics import IsolationMetrics
from epcheck.checks.verdicts import short_name, unless_provider_ran
from epcheck.processes.native_log import without_source_locations
from epcheck.records.messages import Options
from epcheck.records.observations import SessionRecord
from epcheck.records.results import Verdict
from epcheck.worker.bit_equality import identical

FirstAndSecond = tuple[SessionRecord, SessionRecord]
"""The records of one kind of session: created first in its process, and created second."""


def wrong_in_group(wrong: Verdict, alone: Verdict, circumstances: str) -> Verdict:
    """The verdict on a wrong answer among other sessions, given the same run's parity alone."""
    if alone.status == "fail":
        return fails_alone(alone)
    text = f"right in a process of its own, but wrong {circumstances}: {wrong.message}"
    return replace(wrong, message=text, blame="provider")


def fails_alone(failure: Verdict) -> Verdict:
    """The verdict on a session that fails with no other beside it, which is not about isolation."""
    return Verdict("inconclusive", f"it fails even in a process of its own: {failure.message}")


def overwritten(labels: Sequence[str], during: str) -> Verdict:
    """The verdict on runs whose outputs changed after they were returned."""
    text = f"{labels[0]} changed in its caller's hands, during {during}"
    metrics = IsolationMetrics(overwritten=list(labels))
    return metrics.added_to(Verdict("fail", text, "invariant", "provider"))


def odd_answer(thread: int, owners: Sequence[int], parity: Verdict) -> Verdict:
    """The verdict on an answer that a thread got in a race, and didn't get alone.

    `owners` are the indices of the threads that did get that answer alone.
    """
    if parity.status == "pass":
        return parity
    got = f"thread {thread + 1} got"
    if owners:
        text = f"{got} the answer of thread {owners[0] + 1}"
        return Verdict("fail", text, "mismatch", "provider")
    if parity.status == "fail":
        return Verdict("fail", f"{got} a wrong answer: {parity.message}", "mismatch", "provider")
    return Verdict("inconclusive", f"{got} another answer than alone: {parity.message}")


def difference(one: SessionRecord, other: SessionRecord) -> str | None:
    """The first way in which two sessions differ: in failure, placement, copies, then outputs."""
    if one.failure or other.failure:
        alike = one.failure and other.failure and one.failure.phase == other.failure.phase
        return None if alike else f"{_acceptance(one)}, against {_acceptance(other)}"
    if _node_counts(one) != _node_counts(other):
        return f"nodes {_node_counts(one)}, against {_node_counts(other)}"
    if one.copies and other.copies and one.copies.total != other.copies.total:
        return f"{one.copies.total} inserted copies, against {other.copies.total}"
    return None if one.dry or other.dry else output_difference(one, other)


def output_difference(one: SessionRecord, other: SessionRecord) -> str | None:
    """Names the first output that is not equal bit for bit in the two sessions, if any."""
    for step, (run, other_run) in enumerate(zip(one.runs, other.runs, strict=False)):
        for name, value in run.outputs.items():
            if not identical(value, other_run.outputs.get(name)):
                return f"other numbers in output {name!r}" + (f" of run {step}" if step else "")
    return None


def differ_only_in_outputs(one: SessionRecord, other: SessionRecord) -> bool:
    """True if only the numbers differ. That must repeat, as a device may round differently."""
    return bool(difference(one, other)) and not difference(replace(one, dry=True), other)


def judge_options(
    changes: Options | None, usual: FirstAndSecond, changed: FirstAndSecond
) -> Verdict:
    """Fails if a session depends on whether one with other options was created before it.

    `changed` has the `changes` to the target's options, or for None has the optimizer off.
    """
    if changes is None:
        named = "the optimizer switched off"
    else:
        named = ", ".join(f"{key}={value}" for key, value in changes.items()) or "no other option"
    sides = (
        (changed, f"a session with {named}", "one without"),
        (usual, f"a session without {named}", "one with it"),
    )
    for (first, second), who, after in sides:
        if leak := difference(first, second):
            text = f"options leak: {who} differs when it is created first, or after {after}: {leak}"
            metrics = IsolationMetrics(options=None if changes is None else dict(changes))
            return metrics.added_to(Verdict("fail", text, "invariant", "provider"))
    if effect := difference(changed[0], usual[0]):
        verdict = Verdict("pass", f"{named} affects only its own session: {effect}")
    else:
        text = f"{named} has no visible effect, so a leak of it would not be seen"
        verdict = Verdict("not_run" if usual[0].dry else "inconclusive", text)
    return unless_provider_ran(usual[0], verdict)


def _acceptance(record: SessionRecord) -> str:
    if record.failure is None:
        return "accepted"
    return f"refused ({without_source_locations(record.failure.message)[:200]})"


def _node_counts(record: SessionRecord) -> str:
    nodes = record.placement.nodes if record.placement else {}
    return " ".join(f"{short_name(name)}:{count}" for name, count in sorted(nodes.items()))
