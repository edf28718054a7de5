"""Points out results that the user's baseline doesn't list, though it covers their suite."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace

from epcheck.baselines import stale
from epcheck.baselines.file import EntryIndex, is_excluded
from epcheck.lines import counted
from epcheck.records.results import Result, Results
from epcheck.results.runners import base_name
from epcheck.suites.scopes import scope_of

_NOTE = "not in it, so either the case is new, or it neither passed nor failed before"


def marked(run: Results) -> Results:
    """Notes on each new failure that the baseline doesn't list its case.

    Such a failure makes the run exit 1, though the defect may always have been there.
    """
    failed = {result.key for result in _unlisted(run) if result.newly_failed}
    if not failed:
        return run
    results = (replace(r, baseline=_NOTE) if r.key in failed else r for r in run.results)
    return replace(run, results=tuple(results))


def warnings(run: Results) -> Iterator[str]:
    """Warns of each target's unlisted results, and of entries that record no failure."""
    by_target: dict[str | None, list[Result]] = defaultdict(list)
    for result in _unlisted(run):
        by_target[result.target].append(result)
    for target, results in by_target.items():
        count = Counter(result.status for result in results)
        cases = list(dict.fromkeys(result.case for result in results))
        names = ", ".join(cases) if len(cases) <= 3 else f"{cases[0]} and {len(cases) - 1:,} more"
        parts = []
        advice = "`epcheck baseline` adds them"
        if count["fail"]:
            parts.append(counted(count["fail"], "failure"))
        if count["pass"]:
            parts.append(counted(count["pass"], "pass", "passes"))
            advice += "; until then a fallback isn't red"
        yield (
            f"the baseline lacks {' and '.join(parts)} on {target} ({names}): cases that are new, "
            "as after an upgrade of epcheck or onnx, or that neither passed nor failed before. "
            + advice
        )
    # A person's entries have no records, nor have those that epcheck 0.1.0 wrote.
    entries = EntryIndex(stale.recorded_entries(run))
    for result in run.results:
        if result.metrics.get("unrecorded") and entries.about(result):
            yield (
                f"the baseline doesn't record what failed, as for {result.case}, so it excuses any "
                "failure of that kind. `epcheck baseline` records it"
            )
            return


def _unlisted(run: Results) -> Iterator[Result]:
    """Yields the passes and new failures that no entry lists, where their suite has passes."""
    tables = run.asked.get("passed", ())
    passed = {(case, table["target"], table["check"]) for table in tables for case in table["case"]}
    if not passed:
        return
    recorded = {(scope_of(case), target, check) for case, target, check in passed}
    known = EntryIndex(stale.recorded_entries(run))
    for result in run.results:
        place = base_name(result.target or ""), result.check
        unexplained = result.newly_failed and (result.baseline is None or result.baseline == _NOTE)
        if (
            (result.status == "pass" or unexplained)
            and (result.case, *place) not in passed
            and (scope_of(result.case), *place) in recorded
            and not (is_excluded(result) or known.about(replace(result, target=place[0])))
        ):
            yield result
