"""`isolation`: a session is not affected by the others of its process."""

from collections.abc import Sequence
from dataclasses import replace

from epcheck.checks.verdicts import short_name, unless_provider_ran
from epcheck.processes.native_log import without_source_locations
from epcheck.records.messages import Options
from epcheck.records.observations import SessionRecord
from epcheck.records.results import Verdict
from epcheck.worker.bit_equality import identical

NO_OPTIONS = "it is not known which of this provider's options show; list some in `other_options`"
ONE_ANSWER = "all threads have the same answer, so a swap would not show"
UNREPEATABLE = "the numbers vary from process to process, so they can't show a leak"

_DETERMINED = "the answers are right, and stay as they were returned"
_DRY_PASS = "the sessions open and run, with no numbers to compare"


def wrong_in_group(wrong: Verdict, alone: Verdict, circumstances: str) -> Verdict:
    """Given the parity of one run among other sessions, and in a process of its own."""
    if alone.status == "fail":
        return fails_alone(alone)
    text = f"right in a process of its own, but wrong {circumstances}: {wrong.message}"
    return replace(wrong, message=text, blame="provider")


def fails_alone(failure: Verdict) -> Verdict:
    return Verdict("inconclusive", f"it fails even in a process of its own: {failure.message}")


def right(parity: Verdict, dry: bool) -> Verdict:
    if parity.status != "pass":
        return parity
    return replace(parity, message=_DRY_PASS if dry else _DETERMINED)


def overwritten(labels: Sequence[str], by: str) -> Verdict:
    text = f"{labels[0]} changed in its caller's hands, during {by}"
    return Verdict("fail", text, "invariant", "provider", {"overwritten": list(labels)})


def on_a_thread(thread: int, owners: Sequence[int], parity: Verdict) -> Verdict:
    """Of an answer that the thread didn't get alone. `owners` are the threads that did."""
    who = f"thread {thread + 1} got"
    if parity.status == "pass":
        return parity
    if owners:
        return Verdict(
            "fail", f"{who} the answer of thread {owners[0] + 1}", "mismatch", "provider"
        )
    if parity.status == "fail":
        return Verdict("fail", f"{who} a wrong answer: {parity.message}", "mismatch", "provider")
    return Verdict("inconclusive", f"{who} another answer than alone: {parity.message}")


def difference(one: SessionRecord, other: SessionRecord) -> str | None:
    """How two sessions differ, as "this against that". Numbers come last."""
    if one.failure or other.failure:
        alike = one.failure and other.failure and one.failure.phase == other.failure.phase
        return None if alike else f"{_fate(one)}, against {_fate(other)}"
    if _nodes(one) != _nodes(other):
        return f"nodes {_nodes(one)}, against {_nodes(other)}"
    if one.copies and other.copies and one.copies.total != other.copies.total:
        return f"{one.copies.total} inserted copies, against {other.copies.total}"
    return None if one.dry or other.dry else other_numbers(one, other)


def other_numbers(one: SessionRecord, other: SessionRecord) -> str | None:
    for step, (this, that) in enumerate(zip(one.runs, other.runs, strict=False)):
        for name, value in this.outputs.items():
            if not identical(value, that.outputs.get(name)):
                return f"other numbers in output {name!r}" + (f" of run {step}" if step else "")
    return None


def in_numbers_alone(one: SessionRecord, other: SessionRecord) -> bool:
    """A device may round differently each time, so such a difference has to repeat."""
    return bool(difference(one, other)) and not difference(replace(one, dry=True), other)


def options_kept(
    changes: Options | None,
    own: tuple[SessionRecord, SessionRecord],
    other: tuple[SessionRecord, SessionRecord],
) -> Verdict:
    """Each pair is a session that was created first in its process, and one created second.

    `changes` is None where the other session only has ONNX Runtime's optimizer off.
    """
    named = ", ".join(f"{key}={value}" for key, value in (changes or {}).items())
    named = named or ("the optimizer switched off" if changes is None else "no other option")
    sides = (
        (other, f"a session with {named}", "one without"),
        (own, f"a session without {named}", "one with it"),
    )
    for (first, second), who, after in sides:
        if seen := difference(first, second):
            text = f"options leak: {who} differs when it is created first, or after {after}: {seen}"
            return Verdict("fail", text, "invariant", "provider", {"options": changes})
    if not (shown := difference(other[0], own[0])):
        text = f"nothing shows {named}, so nothing would show its leak"
        return unless_provider_ran(
            own[0], Verdict("not_run" if own[0].dry else "inconclusive", text)
        )
    text = f"{named} shows in its own session alone: {shown}"
    return unless_provider_ran(own[0], Verdict("pass", text))


def _fate(record: SessionRecord) -> str:
    if record.failure is None:
        return "accepted"
    return f"refused ({without_source_locations(record.failure.message)[:200]})"


def _nodes(record: SessionRecord) -> str:
    nodes = record.placement.nodes if record.placement else {}
    return " ".join(f"{short_name(name)}:{count}" for name, count in sorted(nodes.items()))
