"""A race's verdict. Attempts can show a fault, never its absence."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from epcheck.records.results import Kind, Verdict

_GRAVEST_FIRST: tuple[Kind, ...] = ("crash", "timeout", "error", "mismatch", "budget", "invariant")


def judge(outcomes: Sequence[Verdict], seed: int) -> Verdict:
    """Of attempts with the seeds `seed`, `seed + 1`, ... One that was not run doesn't count."""
    failed = {seed + at: each for at, each in enumerate(outcomes) if each.status == "fail"}
    unmade = [each for each in outcomes if each.status not in ("pass", "fail")]
    made = len(outcomes) - len(unmade)
    metrics: dict[str, Any] = {"attempts": made, "failures": len(failed), "seed": seed}
    tally = f"{len(failed)} of {made} attempt{'' if made == 1 else 's'} failed (seed {seed})"
    if failed:
        kinds = Counter(each.kind for each in failed.values())
        which = min(failed, key=lambda at: _GRAVEST_FIRST.index(failed[at].kind or "invariant"))
        shown = failed[which]
        metrics |= {"failures_by_kind": dict(kinds), "failing_seeds": list(failed)}
        text = f"{tally}; with seed {which}: {shown.message}"
        if len(kinds) > 1:
            text += "\nby kind: " + ", ".join(f"{count} {kind}" for kind, count in kinds.items())
        return replace(shown, message=text, metrics=shown.metrics | metrics)
    if unmade:
        return replace(unmade[0], metrics=unmade[0].metrics | metrics)
    return Verdict("pass", f"not seen: {tally}", metrics=metrics)
