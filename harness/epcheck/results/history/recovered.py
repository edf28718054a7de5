"""What got worse while a result gave no figures, as behind a crash."""

from collections.abc import Iterator
from dataclasses import replace

from epcheck.records.changes import Change
from epcheck.records.results import Result, Results
from epcheck.results import compare
from epcheck.results.history.summary import COUNTED


def changes(
    last: Results, run: Results, earlier: Iterator[tuple[str, Results]]
) -> tuple[list[Change], list[tuple[str, Results]]]:
    """Holds each result that is back against its last pass. Reads `earlier` only that far.

    Also returns those passes, by their night.
    """
    before = {result.key: result for result in last.results}
    back = {r.key: r for r in run.results if r.key in before and _is_back(before[r.key], r)}
    for result in last.last_good:  # which is held against that anyway
        back.pop(result.key, None)
    found, passes = [], []
    while back and (night := next(earlier, None)):
        name, old = night
        passed = {r.key: r for r in old.results if r.key in back and r.status == "pass"}
        then, now = tuple(passed.values()), tuple(map(back.pop, passed))
        old = replace(
            old, results=then, last_good=tuple(r for r in old.last_good if r.key in passed)
        )
        passes.append((name, old))
        both = compare.compare(old, replace(run, results=now), (name, ""))
        for change in both.worse:
            detail = filter(None, [change.detail, f"against its last pass, {name}"])
            found.append(replace(change, detail="; ".join(detail)))
    return found, passes


def _is_back(old: Result, new: Result) -> bool:
    if old.status == "pass" or old.kind == "budget":  # these have their figures
        return False
    if new.status == "pass":
        return not new.metrics.keys().isdisjoint((*COUNTED, "median_seconds", "nodes"))
    return old.status == "fail" and new.status in ("fallback", "unsupported")
