"""Finds what got worse while a result gave no figures, for example because it crashed."""

from collections.abc import Iterator
from dataclasses import replace

from epcheck.lines import joined
from epcheck.records.changes import Change
from epcheck.records.results import Result, Results
from epcheck.results import compare
from epcheck.results.history.summary import COUNTED


def changes(
    last: Results, run: Results, earlier: Iterator[tuple[str, Results]]
) -> tuple[list[Change], list[tuple[str, Results]]]:
    """Compares each result that has figures again with its last pass in the `earlier` nights.

    Returns the changes for the worse, and those passes under their nights' names. It reads no more
    nights than it needs.
    """
    before = {result.key: result for result in last.results}
    pending = {
        r.key: r for r in run.results if r.key in before and _has_figures_again(before[r.key], r)
    }
    for result in last.last_good:  # tonight is compared with those anyway
        pending.pop(result.key, None)
    worse, passes = [], []
    while pending and (night := next(earlier, None)):
        name, old = night
        passed = {r.key: r for r in old.results if r.key in pending and r.status == "pass"}
        then, now = tuple(passed.values()), tuple(map(pending.pop, passed))
        old = replace(
            old, results=then, last_good=tuple(r for r in old.last_good if r.key in passed)
        )
        passes.append((name, old))
        comparison = compare.compare(old, replace(run, results=now), (name, ""))
        for change in comparison.worse:
            detail = joined(change.detail, f"against its last pass, {name}")
            worse.append(replace(change, detail=detail))
    return worse, passes


def _has_figures_again(old: Result, new: Result) -> bool:
    """True if the old result had nothing to compare, and the new one has."""
    if old.status == "pass" or old.kind == "budget":  # these have their figures
        return False
    if new.status == "pass":
        return not new.metrics.keys().isdisjoint((*COUNTED, "median_seconds", "nodes"))
    return old.status == "fail" and new.status in ("fallback", "unsupported")
