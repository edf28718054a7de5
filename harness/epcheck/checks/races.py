"""Combines the attempts at provoking a race between threads into one verdict.

Attempts can show a fault but never its absence, so a pass says only that none was seen.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from epcheck.records.results import Kind, Verdict

_WORST_FIRST: tuple[Kind, ...] = ("crash", "timeout", "error", "mismatch", "budget", "invariant")


def judge(outcomes: Sequence[Verdict], seed: int) -> Verdict:
    """The worst of the attempts' verdicts, whose seeds were `seed`, `seed + 1` and so on.

    An attempt that neither passed nor failed is not counted, and prevents a pass.
    """
    failures = {
        attempt_seed: outcome
        for attempt_seed, outcome in enumerate(outcomes, start=seed)
        if outcome.status == "fail"
    }
    undecided = [outcome for outcome in outcomes if outcome.status not in ("pass", "fail")]
    count = len(outcomes) - len(undecided)
    metrics: dict[str, Any] = {"attempts": count, "failures": len(failures), "seed": seed}
    tally = f"{len(failures)} of {count} attempt{'' if count == 1 else 's'} failed (seed {seed})"
    if failures:
        kinds = Counter(failure.kind for failure in failures.values())
        worst_seed, worst = min(
            failures.items(), key=lambda item: _WORST_FIRST.index(item[1].kind or "invariant")
        )
        metrics |= {"failures_by_kind": dict(kinds), "failing_seeds": list(failures)}
        text = f"{tally}; with seed {worst_seed}: {worst.message}"
        if len(kinds) > 1:
            text += "\nby kind: " + ", ".join(f"{number} {kind}" for kind, number in kinds.items())
        return replace(worst, message=text, metrics=worst.metrics | metrics)
    if undecided:
        return replace(undecided[0], metrics=undecided[0].metrics | metrics)
    return Verdict("pass", f"not seen: {tally}", metrics=metrics)
