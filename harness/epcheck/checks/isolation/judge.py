"""Judges a stack against its members, and a wrapper against the providers that it wraps."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from epcheck.checks.isolation import stacks
from epcheck.checks.verdicts import unless_provider_ran
from epcheck.records.observations import SessionRecord
from epcheck.records.results import Verdict


@dataclass(frozen=True)
class StackObservation:
    """A session on a stack of providers."""

    record: SessionRecord
    confirmed: Sequence[str]
    """What has been found to hold so far, in words."""
    parity: Verdict | None
    """None on a dry target."""
    members_alone: Mapping[str, Verdict]
    """If the stack's answer is wrong, the parity of each member that took a node, on its own."""


@dataclass(frozen=True)
class WrapperObservation:
    """A session on a provider that wraps others, and a session on each of those."""

    record: SessionRecord
    parity: Verdict | None
    """None on a dry target."""
    wrapped: list[stacks.WrappedRun]


def judge(observation: StackObservation | WrapperObservation) -> Verdict:
    """Fails a wrong answer or lost coverage only where the providers do better on their own."""
    record, parity = observation.record, observation.parity
    if isinstance(observation, WrapperObservation):
        return unless_provider_ran(
            record, stacks.judge_wrapper(record, parity, observation.wrapped)
        )
    confirmed = list(observation.confirmed)
    if parity:
        if parity.status == "fail":
            return stacks.wrong_together(parity, observation.members_alone)
        if parity.status not in ("pass", "fallback"):
            return parity
        confirmed.append("the answer is right")
    return unless_provider_ran(record, Verdict("pass", "; ".join(confirmed)))
