"""The verdicts on a provider among other providers.

A *stack* is several providers in one session, in order of priority. A *wrapper* is one provider
that stands for others, each of which is also a target.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace

from epcheck.checks.isolation.comparison import difference, output_difference
from epcheck.checks.isolation.metrics import IsolationMetrics, WrappedComparison
from epcheck.checks.verdicts import short_name
from epcheck.records.messages import CPU
from epcheck.records.observations import SessionRecord
from epcheck.records.results import Verdict


@dataclass(frozen=True)
class WrappedRun:
    """One model's session on a target that the wrapper wraps."""

    name: str
    record: SessionRecord
    parity: Verdict | None
    """None if the session gave no numbers."""


def lost_priority(
    provider: str, in_stack: SessionRecord, as_last_member: SessionRecord
) -> Verdict | None:
    """A failure if a member loses nodes that it takes when no other member follows it."""
    now, before = in_stack.placement, as_last_member.placement
    if not (now and before):
        return None
    if now.taken is not None and before.taken is not None:
        ops = Counter(before.taken.get(provider, ())) - Counter(now.taken.get(provider, ()))
        lost = _listed(ops)
    else:
        # The CPU's count is no guide: it also gets what all the others leave.
        fewer = before.nodes.get(provider, 0) - now.nodes.get(provider, 0)
        lost = f"{fewer} node(s)" if fewer > 0 and provider != CPU else ""
    if not lost:
        return None
    text = f"priority is not respected: the providers behind {short_name(provider)} cost it {lost}"
    return Verdict("fail", text, "invariant", "runtime")


def changed_by_idle(
    idle: list[str], with_idle: SessionRecord, without_idle: SessionRecord
) -> Verdict | None:
    """A failure if providers that took no node made any difference to the session."""
    if not (change := difference(with_idle, without_idle)):
        return None
    names = " and ".join(map(short_name, idle))
    text = f"{names} took no node, yet the session differs from one without: {change}"
    return Verdict("fail", text, "invariant", "unknown")


def wrong_together(wrong: Verdict, alone: Mapping[str, Verdict]) -> Verdict:
    """The verdict on a stack's wrong answer. It fails only if each member is right by itself.

    `alone` has the parity of each member that took a node, in a session without the others.
    """
    if not alone:
        text = f"the CPU is wrong, and no member took part: {wrong.message}"
        return Verdict("inconclusive", text)
    for name, verdict in alone.items():
        if verdict.status == "fail":
            return Verdict("inconclusive", f"{name} is wrong even alone: {verdict.message}")
    text = f"the stack is wrong, though not {' or '.join(alone)} alone: {wrong.message}"
    return replace(wrong, message=text)


def wrapper_failed(verdict: Verdict, wrapped: list[WrappedRun]) -> Verdict:
    """The verdict on a wrapper's failed session. It fails only if a wrapped target can run it."""
    able = [run.name for run in wrapped if run.record.load and not run.record.failure]
    if able and verdict.status != "not_run":
        text = f"the model runs on {' and '.join(able)}, but not here: {verdict.message}"
        return Verdict("fail", text, verdict.kind or "error", "provider", verdict.metrics)
    if verdict.status == "fail":
        text = f"the model runs neither here nor on what it wraps: {verdict.message}"
        return Verdict("inconclusive", text)
    return verdict


def judge_wrapper(
    wrapper: SessionRecord, parity: Verdict | None, wrapped: list[WrappedRun]
) -> Verdict:
    """Fails a wrapper that leaves to the CPU what a wrapped target takes, or alone is wrong."""
    return wrapper_metrics(wrapper, wrapped).added_to(_judge_wrapper(wrapper, parity, wrapped))


def wrapper_metrics(wrapper: SessionRecord, wrapped: list[WrappedRun]) -> IsolationMetrics:
    comparisons = {}
    for run in wrapped:
        has_numbers = run.parity is not None and not wrapper.dry
        comparisons[run.name] = WrappedComparison(
            nodes=run.record.placement.nodes if run.record.placement else None,
            uncovered=dict(_uncovered(wrapper, run.record)),
            parity=run.parity.status if run.parity else None,
            identical=not output_difference(wrapper, run.record) if has_numbers else None,
        )
    return IsolationMetrics(wrapped=comparisons)


def _judge_wrapper(
    wrapper: SessionRecord, parity: Verdict | None, wrapped: list[WrappedRun]
) -> Verdict:
    usable = [run for run in wrapped if run.record.placement and not run.record.failure]
    if not usable:
        text = f"the model doesn't run on {' or '.join(run.name for run in wrapped)}"
        return Verdict("inconclusive", text)
    if better := [run for run in usable if _uncovered(wrapper, run.record)]:
        gaps = [f"{_listed(_uncovered(wrapper, r.record))}, which {r.name} takes" for r in better]
        text = f"it leaves to the CPU {'; '.join(gaps)}"
        if all(_uncovered_is_exact(wrapper, run.record) for run in better):
            return Verdict("fail", text, "invariant", "provider")
        text += ", or the CPU fused them otherwise: this release doesn't record assignments"
        return Verdict("inconclusive", text)
    covered = f"it has the coverage of {' and '.join(run.name for run in usable)}"
    compared = [run for run in usable if run.parity]
    if parity is None or not compared:
        return Verdict("pass", f"{covered}; a dry run has no numbers to compare")
    identical = [run.name for run in compared if not output_difference(wrapper, run.record)]
    if parity.status == "fail":
        return _wrong_wrapper(parity, compared, identical)
    if parity.status != "pass":
        return replace(parity, metrics={})
    remark = f", with outputs identical to those of {' and '.join(identical)}" if identical else ""
    return Verdict("pass", f"{covered}, and is right{remark}")


def _wrong_wrapper(parity: Verdict, compared: list[WrappedRun], identical: list[str]) -> Verdict:
    """The verdict on a wrapper's wrong answer. `identical` names the targets with the same one."""
    right = [run.name for run in compared if run.parity and run.parity.status != "fail"]
    # A wrapped target with identical outputs has passed its own fault on to the wrapper.
    if identical or not right:
        also_wrong = identical[0] if identical else compared[0].name
        return Verdict("inconclusive", f"it is wrong, and so is {also_wrong}: {parity.message}")
    text = f"it is wrong where {' and '.join(right)} is not: {parity.message}"
    return replace(parity, message=text, blame="provider")


def _uncovered(wrapper: SessionRecord, wrapped: SessionRecord) -> Counter[str]:
    """The operators that the wrapper leaves to the CPU, and the wrapped provider doesn't."""
    outer, inner = wrapper.placement, wrapped.placement
    if outer is None or inner is None or wrapped.fell_back or wrapped.provider == CPU:
        return Counter()
    if outer.taken is not None and inner.taken is not None:
        return Counter(outer.taken.get(CPU, ())) - Counter(inner.taken.get(CPU, ()))
    if outer.nodes.keys() == {CPU}:
        return Counter({"nodes": outer.nodes[CPU]})  # the log then lists no operator
    return Counter(outer.ops.get(CPU, ())) - Counter(inner.ops.get(CPU, ()))


def _uncovered_is_exact(wrapper: SessionRecord, wrapped: SessionRecord) -> bool:
    """False if `_uncovered` may only reflect that the CPU fused its nodes differently."""
    outer, inner = wrapper.placement, wrapped.placement
    if outer is None or inner is None:
        return False
    recorded = outer.taken is not None and inner.taken is not None
    return recorded or CPU not in inner.nodes or outer.nodes.keys() == {CPU}


def _listed(ops: Counter[str]) -> str:
    return ", ".join(op if count == 1 else f"{count} {op}" for op, count in ops.items())
