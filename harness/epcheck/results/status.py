"""The exit status of a run, and the sentence that explains it."""

import shlex

from epcheck.baselines import shipped_versions
from epcheck.baselines.file import is_unfit
from epcheck.lines import counted
from epcheck.records.changes import LEAST_NIGHTS, Change, Trends
from epcheck.records.results import Result, Results
from epcheck.results import missing_entries, proof
from epcheck.results.proof import Gap

OK, FAILED, BAD_INPUT, NOT_CHECKED, INTERNAL_ERROR = 0, 1, 2, 3, 70
KEYWORD = "-k "
"""In `asked.selection`, before the expression, if nothing else filtered the run."""
EVERY_CHECK = "every_check"
"""In `asked`: the checks that run by default did too, beside those in `checks`."""

_MOST_STALE = 8


def conclude(run: Results) -> tuple[int, str]:
    """The gravest reason wins: epcheck's own fault, a missing target, bad input, a failure, and
    last something that was not proven."""
    if faults := internal_errors(run):
        return INTERNAL_ERROR, f"a fault in epcheck itself, in {counted(len(faults), 'result')}"
    missing = [name for name, info in run.targets.items() if info.required and not info.available]
    if missing:
        return NOT_CHECKED, f"can't open {', '.join(missing)}"
    bad = {result.case for result in run.results if result.metrics.get("bad_input")}
    if bad:
        return BAD_INPUT, f"bad input in {counted(len(bad), 'case')}"
    if failures := _failures(run):
        return FAILED, failures
    if not run.complete:
        return NOT_CHECKED, "the run is incomplete" if run.gaps else "the run was cut short"
    if gaps := unproven(run):
        more = f", and {len(gaps) - 1:,} more not proven" if gaps[1:] else ""
        return NOT_CHECKED, gaps[0].what + more
    if not any(result.status == "pass" for result in run.results):
        return OK, "nothing new failed, but nothing passed either"
    if doubt := doubt_about(run):
        return OK, f"nothing new failed, but {doubt}"
    return OK, "nothing new failed"


def internal_errors(run: Results) -> list[Result]:
    return [result for result in run.results if result.metrics.get("internal_error")]


def unproven(run: Results) -> list[Gap]:
    """Empty for a run that was cut short or lacks a named target, which is told by itself."""
    if not run.complete or any(i.required and not i.available for i in run.targets.values()):
        return []
    gaps = proof.gaps(run)
    if run.changes and run.changes.unreadable and not run.changes.compared:
        advice = "Restore the history, or the next night is compared with this one."
        gaps.append(Gap("nothing could be compared", "no earlier night can be read", advice))
    return gaps


def next_steps(run: Results) -> list[str]:
    """What to do about a run's failures and changes. Each gap has its own advice."""
    steps = []
    if any(result.newly_failed and not is_unfit(result) for result in run.results):
        steps.append(
            "Fix each failure, or accept it with `epcheck baseline` and run with --baseline."
        )
    if other_changes(run) and "history" in run.asked:
        command = shlex.join(["epcheck", "history", run.asked["history"], "--accept"])
        steps.append(f"A change for the worse stays red until it is fixed, or accepted: {command}")
    return steps


def _failures(run: Results) -> str:
    failed = sum(result.newly_failed for result in run.results)
    old = min(failed, run.changes.still_failing) if run.changes else 0
    worse = len(other_changes(run))
    texts = [
        counted(failed - old, "new failure") * (failed > old),
        f"{counted(worse, 'change')} for the worse" * bool(worse),
        still_failing(old) * bool(old),
    ]
    *first, last = [text for text in texts if text] or [""]
    return f"{', '.join(first)} and {last}" if first else last


def still_failing(number: int) -> str:
    return f"{counted(number, 'result')} still fail{'s' * (number == 1)}"


def doubt_about(run: Results) -> str | None:
    """Why a comparison that found nothing worse may have missed it."""
    if (changes := run.changes) is None:
        return None
    if risen := _risen(run.trends):
        return f"{counted(risen, 'time')} stayed higher for {LEAST_NIGHTS} nights"
    if not changes.compared:
        return "nothing could be compared"
    if changes.times_refused:
        return f"{counted(changes.times_refused, 'time')} could not be compared"
    if changes.times_unclear * 2 > changes.times_compared:
        times = counted(changes.times_compared, "time")
        return f"{changes.times_unclear} of {times} could hide a slowdown"
    return None


def _risen(trends: Trends | None) -> int:
    """The steps up that tonight is the first to show."""
    if trends is None:
        return 0
    steps = (step for series in trends.series for step in series.steps)
    return sum(s.after > s.before and s.night == len(trends.nights) - LEAST_NIGHTS for s in steps)


def other_changes(run: Results) -> list[Change]:
    """The changes for the worse, less those that count as failures anyway."""
    worse = run.changes.worse if run.changes else ()
    failed = {result.key for result in run.results if result.newly_failed} if worse else set()
    return [
        change
        for change in worse
        if change.kind != "new_failure"
        or (change.case, change.target or "", change.check) not in failed
    ]


def cautions(run: Results) -> list[str]:
    """What the user may want to know, though it takes nothing from what was proven."""
    idle = []
    if run.asked.get("profiles") and not any(
        info.available and "explicit_profiles" in info.offers for info in run.targets.values()
    ):
        idle.append(
            "the profile only chose the sizes: no target of this run takes one, as "
            "tensorrt-profiles does"
        )
    lost = [
        f"worker {worker['id']} ({worker['at']}) was lost: {worker['lost']}"
        for worker in run.environment.get("workers", ())
        if "lost" in worker
    ]
    unlike = [
        f"{worker['at']} has another onnx, {worker['onnx']}, so its suites have other cases"
        for worker in run.environment.get("workers", ())
        if "onnx" in worker
    ]
    return [*run.gaps, *lost, *unlike, *idle, *_of_baselines(run)]


def _of_baselines(run: Results) -> list[str]:
    texts = [*shipped_versions.cautions(run), *run.asked.get("baseline_slips", ())]
    texts += (*missing_entries.cautions(run), *missing_entries.unrecorded(run))
    stale = [entry for entry in run.stale if not entry.get("missing")]
    for each in stale[:_MOST_STALE]:
        cases = each["case"]
        which = ", ".join(cases) if len(cases) <= 2 else f"{cases[0]} and {len(cases) - 1} more"
        texts.append(f"stale entry {each['entry']} of {each['file']}, for {which}: {each['why']}")
    if more := len(stale[_MOST_STALE:]):
        texts.append(f"{more} more stale entries are in results.json")
    return texts
