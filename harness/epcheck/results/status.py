"""Decides a run's exit status, and words the sentence that explains it."""

from epcheck.baselines.file import is_excluded
from epcheck.lines import ORT_FAULTS, counted
from epcheck.processes import command_lines
from epcheck.records.changes import LEAST_NIGHTS, Change, Trends
from epcheck.records.results import Result, Results
from epcheck.records.targets import DRY_SUFFIX, TargetInfo
from epcheck.results import proof
from epcheck.results.proof import Gap

OK, FAILED, BAD_INPUT, NOT_CHECKED, INTERNAL_ERROR = 0, 1, 2, 3, 70
KEYWORD = "-k "
"""Precedes the `-k` expression in `asked.selection`, if nothing else filtered the run."""
EVERY_CHECK = "every_check"
"""A key of `asked`, set if the default checks ran as well as those named in `checks`."""


def conclude(run: Results) -> tuple[int, str]:
    """Returns the exit status and its reason.

    The first that applies wins: a fault in epcheck, a required target that didn't open, bad input,
    a failure, and last something that was not proven.
    """
    if faults := internal_errors(run):
        return INTERNAL_ERROR, f"a fault in epcheck itself, in {counted(len(faults), 'result')}"
    if missing := unopened_required_targets(run):
        return NOT_CHECKED, f"can't open {', '.join(missing)}"
    bad = {result.case for result in run.results if result.metrics.get("bad_input")}
    if bad:
        return BAD_INPUT, f"bad input in {counted(len(bad), 'case')}"
    if failures := _failures_in_words(run):
        return FAILED, failures
    if not run.complete:
        return NOT_CHECKED, "the run is incomplete" if run.gaps else "the run was cut short"
    if gaps := unproven(run):
        more = f", and {len(gaps) - 1:,} more not proven" if len(gaps) > 1 else ""
        return NOT_CHECKED, gaps[0].what + more
    if not passes(run):
        return OK, "nothing new failed, but nothing passed either"
    if caveat := _caveat_of_comparison(run):
        return OK, f"nothing new failed, but {caveat}"
    if ort_faults := sum(result.ort_fault for result in run.results):
        return OK, f"nothing new failed, apart from {ort_faults:,} of {ORT_FAULTS}"
    return OK, "nothing new failed"


def is_clean(run: Results) -> bool:
    """True if a run with status OK has a pass, all its targets, and a conclusive comparison."""
    return bool(passes(run)) and not (run.gaps or _caveat_of_comparison(run) or missed_targets(run))


def passes(run: Results) -> list[Result]:
    """The passes that prove something."""
    return [r for r in run.results if r.status == "pass" and not has_nothing_to_count(run, r)]


def why_partial(run: Results) -> str:
    """A sentence on the tests that the run left out. Empty if it left out none."""
    if run.asked.get("last_failed"):
        return "This partial run only repeated the last failures."
    if run.asked.get("filtered") and not run.shard:
        return "Only some tests were selected."
    sentences = []
    if run.shard:
        index, count = run.shard.get("index"), run.shard.get("count")
        sentences.append(f"This is only shard {index} of {count}.")
    if left_out := sum("left_out" in result.metrics for result in run.results):
        sentences.append(f"{left_out:,} of {len(run.results):,} tests run only with --all-cases.")
    return " ".join(sentences)


def has_nothing_to_count(run: Results, result: Result) -> bool:
    """True for a `memcpy` pass with no copies, on a provider that has no memory to copy to."""
    if (result.check, result.status) != ("memcpy", "pass"):
        return False
    info = run.targets.get(result.target or "")
    counts = result.metrics.get("to_host"), result.metrics.get("from_host")
    return info is not None and "device_memory" not in info.offers and counts == (0, 0)


def unopened_required_targets(run: Results) -> dict[str, TargetInfo]:
    return {
        name: info for name, info in run.targets.items() if info.required and not info.available
    }


def missed_targets(run: Results) -> dict[str, TargetInfo]:
    """The targets that didn't open, though they are required, or configured without a dry twin."""
    missed = {}
    for name, info in run.targets.items():
        expected = info.required or (info.configured and name + DRY_SUFFIX not in run.targets)
        if expected and not info.available:
            missed[name] = info
    return missed


def internal_errors(run: Results) -> list[Result]:
    return [result for result in run.results if result.metrics.get("internal_error")]


def unproven(run: Results) -> list[Gap]:
    """What the run was asked for and didn't prove.

    The list is empty for a run that is incomplete or lacks a required target, since `conclude`
    reports those instead.
    """
    if not run.complete or unopened_required_targets(run):
        return []
    gaps = proof.gaps(run)
    if run.changes and run.changes.unreadable and not run.changes.compared:
        advice = "Restore the history, or the next night is compared with this one."
        gaps.append(Gap("nothing could be compared", "no earlier night can be read", advice))
    return gaps


def next_steps(run: Results) -> list[str]:
    """What to do about a run's failures and changes. Each gap has its own advice."""
    steps = []
    if any(result.newly_failed and not is_excluded(result) for result in run.results):
        use = "" if proof.has_baseline(run) else " and run with --baseline"
        steps.append(f"Fix each failure, or accept it with `epcheck baseline`{use}.")
    if other_changes(run) and "history" in run.asked:
        command = command_lines.join(["epcheck", "history", run.asked["history"], "--accept"])
        steps.append(f"A change for the worse stays red until it is fixed, or accepted: {command}")
    return steps


def _failures_in_words(run: Results) -> str:
    """Counts the failures and the changes for the worse. Empty if there are none."""
    failed = sum(result.newly_failed for result in run.results)
    old = min(failed, run.changes.still_failing) if run.changes else 0
    texts = []
    if failed > old:
        texts.append(counted(failed - old, "new failure"))
    if worse := other_changes(run):
        texts.append(f"{counted(len(worse), 'change')} for the worse")
    if old:
        texts.append(still_failing(old))
    if len(texts) > 1:
        return f"{', '.join(texts[:-1])} and {texts[-1]}"
    return "".join(texts)


def still_failing(number: int) -> str:
    return counted(number, "result still fails", "results still fail")


def _caveat_of_comparison(run: Results) -> str | None:
    """Why a comparison that found nothing worse may have missed something, or None."""
    if (changes := run.changes) is None:
        return None
    if risen := _new_steps_up(run.trends):
        return f"{counted(risen, 'timing')} stayed higher for {LEAST_NIGHTS} nights"
    if not changes.compared:
        return "nothing could be compared"
    if changes.times_refused:
        return f"{counted(changes.times_refused, 'timing')} could not be compared"
    if changes.times_unclear * 2 > changes.times_compared:
        times = counted(changes.times_compared, "timing")
        return f"{changes.times_unclear} of {times} could hide a slowdown"
    return None


def _new_steps_up(trends: Trends | None) -> int:
    """Counts the lasting rises in the trends' times that this night is the first to show."""
    if trends is None:
        return 0
    # The files of earlier releases have no verdicts.
    slower = (each for each in trends.series if not each.verdict or each.verdict.kind == "slower")
    steps = (step for series in slower for step in series.steps)
    return sum(s.after > s.before and s.night == len(trends.nights) - LEAST_NIGHTS for s in steps)


def other_changes(run: Results) -> list[Change]:
    """The changes for the worse, less those that count as the run's failures anyway."""
    worse = run.changes.worse if run.changes else ()
    failed = {result.key for result in run.results if result.newly_failed} if worse else set()
    return [
        change
        for change in worse
        if change.kind != "new_failure"
        or (change.case, change.target or "", change.check) not in failed
    ]
