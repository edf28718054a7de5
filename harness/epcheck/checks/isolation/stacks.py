"""`isolation` among providers: those of a stack, and those that one provider wraps."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from epcheck.checks.isolation.comparison import difference, other_numbers
from epcheck.checks.verdicts import short_name
from epcheck.records.messages import CPU
from epcheck.records.observations import SessionRecord
from epcheck.records.results import Verdict


def lost_priority(
    provider: str, in_stack: SessionRecord, unfollowed: SessionRecord
) -> Verdict | None:
    """A member must get all that it takes with nothing behind it."""
    if not (in_stack.placement and unfollowed.placement):
        return None
    now, before = in_stack.placement, unfollowed.placement
    if now.taken is not None and before.taken is not None:
        lost = _listed(
            Counter(before.taken.get(provider, ())) - Counter(now.taken.get(provider, ()))
        )
    else:
        # The CPU's count is no guide: it also gets what all the others leave.
        fewer = before.nodes.get(provider, 0) - now.nodes.get(provider, 0)
        lost = f"{fewer} node(s)" if fewer > 0 and provider != CPU else ""
    if not lost:
        return None
    text = f"priority is not respected: the providers behind {short_name(provider)} cost it {lost}"
    return Verdict("fail", text, "invariant", "runtime")


def changed_by_idle(
    idle: list[str], with_them: SessionRecord, without: SessionRecord
) -> Verdict | None:
    if not (seen := difference(with_them, without)):
        return None
    names = " and ".join(map(short_name, idle))
    text = f"{names} took no node, yet the session differs from one without: {seen}"
    return Verdict("fail", text, "invariant", "unknown")


def wrong_together(wrong: Verdict, alone: Mapping[str, Verdict]) -> Verdict:
    """Given the parity of a stack, and of each member that took a node."""
    if not alone:
        return Verdict(
            "inconclusive", f"the CPU is wrong, and no member took part: {wrong.message}"
        )
    for name, verdict in alone.items():
        if verdict.status == "fail":
            return Verdict("inconclusive", f"{name} is wrong even alone: {verdict.message}")
    text = f"the stack is wrong, though not {' or '.join(alone)} alone: {wrong.message}"
    return replace(wrong, message=text)


@dataclass(frozen=True)
class WrappedRun:
    """One model on a wrapped target."""

    name: str
    record: SessionRecord
    parity: Verdict | None
    """None where it gave no numbers."""


def wrapper_failed(verdict: Verdict, wrapped: list[WrappedRun]) -> Verdict:
    """A wrapper's failed session is its own fault only if a wrapped provider runs the model."""
    able = [each.name for each in wrapped if each.record.load and not each.record.failure]
    if able and verdict.status != "not_run":
        text = f"the model runs on {' and '.join(able)}, but not here: {verdict.message}"
        return Verdict("fail", text, verdict.kind or "error", "provider", verdict.metrics)
    if verdict.status == "fail":
        text = f"the model runs neither here nor on what it wraps: {verdict.message}"
        return Verdict("inconclusive", text)
    return verdict


def matches(unified: SessionRecord, parity: Verdict | None, wrapped: list[WrappedRun]) -> Verdict:
    """It leaves to the CPU nothing that a wrapped provider takes, and is right where they are."""
    metrics = {"wrapped": {each.name: _comparison(unified, each) for each in wrapped}}
    usable = [each for each in wrapped if each.record.placement and not each.record.failure]
    if not usable:
        text = f"the model doesn't run on {' or '.join(each.name for each in wrapped)}"
        return Verdict("inconclusive", text, metrics=metrics)
    gaps = {each.name: gap for each in usable if (gap := _uncovered(unified, each.record))}
    if gaps:
        told = "; ".join(f"{_listed(gap)}, which {name} takes" for name, gap in gaps.items())
        text = f"it leaves to the CPU {told}"
        if all(_is_exact(unified, each.record) for each in usable if each.name in gaps):
            return Verdict("fail", text, "invariant", "provider", metrics)
        text += ", or the CPU fused them otherwise: this release doesn't record assignments"
        return Verdict("inconclusive", text, metrics=metrics)
    names = " and ".join(each.name for each in usable)
    compared = [each for each in usable if each.parity]
    if parity is None or not compared:
        text = f"it has the coverage of {names}; a dry run has no numbers to compare"
        return Verdict("pass", text, metrics=metrics)
    if parity.status == "fail":
        return _wrong(unified, parity, compared, metrics)
    if parity.status != "pass":
        return replace(parity, metrics=metrics)
    twins = [each.name for each in compared if not other_numbers(unified, each.record)]
    text = f"it has the coverage of {names}, and is right"
    text += f", with the very numbers of {' and '.join(twins)}" if twins else ""
    return Verdict("pass", text, metrics=metrics)


def _wrong(
    unified: SessionRecord, parity: Verdict, compared: list[WrappedRun], metrics: dict[str, Any]
) -> Verdict:
    right = [each.name for each in compared if each.parity and each.parity.status != "fail"]
    twins = [each.name for each in compared if not other_numbers(unified, each.record)]
    # A twin has passed its own fault on.
    if twins or not right:
        text = f"it is wrong, and so is {(twins or [compared[0].name])[0]}: {parity.message}"
        return Verdict("inconclusive", text, metrics=metrics)
    text = f"it is wrong where {' and '.join(right)} is not: {parity.message}"
    return replace(parity, message=text, blame="provider", metrics=parity.metrics | metrics)


def _comparison(unified: SessionRecord, wrapped: WrappedRun) -> dict[str, Any]:
    record = wrapped.record
    return {
        "nodes": record.placement.nodes if record.placement else None,
        "uncovered": dict(_uncovered(unified, record)),
        "parity": wrapped.parity and wrapped.parity.status,
        "identical": None
        if unified.dry or wrapped.parity is None
        else not other_numbers(unified, record),
    }


def _uncovered(unified: SessionRecord, wrapped: SessionRecord) -> Counter[str]:
    """The operators that the unified provider alone leaves to the CPU."""
    ours, theirs = unified.placement, wrapped.placement
    if ours is None or theirs is None or wrapped.fell_back or wrapped.provider == CPU:
        return Counter()
    if ours.taken is not None and theirs.taken is not None:
        return Counter(ours.taken.get(CPU, ())) - Counter(theirs.taken.get(CPU, ()))
    if ours.nodes.keys() == {CPU}:
        return Counter({"nodes": ours.nodes[CPU]})  # the log lists none
    return Counter(ours.ops.get(CPU, ())) - Counter(theirs.ops.get(CPU, ()))


def _is_exact(unified: SessionRecord, wrapped: SessionRecord) -> bool:
    ours, theirs = unified.placement, wrapped.placement
    if ours is None or theirs is None:
        return False
    recorded = ours.taken is not None and theirs.taken is not None
    return recorded or CPU not in theirs.nodes or ours.nodes.keys() == {CPU}


def _listed(ops: Counter[str]) -> str:
    return ", ".join(op if count == 1 else f"{count} {op}" for op, count in ops.items())
