"""The exit status of a run, and the sentence that explains it."""

from epcheck.records.changes import LEAST_NIGHTS, Change, Trends
from epcheck.records.results import Result, Results
from epcheck.records.targets import DRY_SUFFIX, Need
from epcheck.report import locked, stale, unlisted
from epcheck.report.lines import counted
from epcheck.report.runners import base_name

OK, FAILED, BAD_INPUT, NOT_CHECKED = 0, 1, 2, 3
_OF_A_SESSION = ("error", "crash", "timeout")
KEYWORD = "-k "
"""In `asked.selection`, before the expression, if nothing else filtered the run."""
EVERY_CHECK = "every_check"
"""In `asked`: the checks that run by default did too, beside those in `checks`."""

_COUNTED_BY: dict[str, tuple[str, Need]] = {
    "max-memcpy": ("memcpy", "device_memory"),
    "max-rebuilds": ("rebuilds", "build_evidence"),
}
_MOST_STALE = 8
_MEASURED = ("pass", "fail", "fallback")


def conclude(run: Results) -> tuple[int, str]:
    """The gravest reason wins: a missing target, bad input, a failure, nothing checked."""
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
    if gap := unchecked(run):
        return NOT_CHECKED, gap
    if not any(result.status == "pass" for result in run.results):
        return OK, "nothing new failed, but nothing passed either"
    if doubt := doubt_about(run):
        return OK, f"nothing new failed, but {doubt}"
    return OK, "nothing new failed"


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
    if gone := changes.still_gone:
        return f"{', '.join(gone)} {'are' if gone[1:] else 'is'} still gone"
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


def unchecked(run: Results) -> str | None:
    if all(result.status == "not_run" for result in run.results):
        return "nothing was checked"
    if run.shard:
        return None  # another shard may have what this one lacks, so the merge decides
    if all(result.status in ("not_run", "unsupported") for result in run.results):
        return "nothing was checked: every model that was tried is unsupported"
    for check in run.asked.get("checks", ()):
        if not any(result.check == check for result in run.results):
            return f"nothing was checked for {check}: no case of this run has that check"
        if check == "latency" and not any(map(_has_times, run.results)):
            return "nothing was timed"
    for option, (check, need) in _COUNTED_BY.items():
        if option in run.asked and (gap := _unmeasured(run, check, need)):
            return f"--{option} was not checked {gap}"
        if gap := _unmeasured_of_configured(run, check, need):
            return f"the configured max_{check} was not checked {gap}"
    return None


def _has_times(result: Result) -> bool:
    return result.status == "pass" and (
        result.check == "latency" or "median_seconds" in result.metrics
    )


def _missed(run: Results) -> set[tuple[str, str, str]]:
    """What has no count, unless a baseline accepts that its session fails."""
    accepted = {(r.case, r.target) for r in run.results if r.known and r.kind in _OF_A_SESSION}
    return {
        result.key
        for result in run.results
        if result.status not in _MEASURED
        if result.status != "not_run" or (result.case, result.target) not in accepted
    }


def _unmeasured(run: Results, check: str, need: Need) -> str | None:
    """A budget that was not measured where it matters must not look as if it had been kept."""
    budgeted = [r for r in run.results if "budget" in r.metrics and r.check in (check, "custom")]
    able = {name for name, info in run.targets.items() if need in info.offers}
    missed = _missed(run)
    for result in budgeted:
        if result.target in able and result.key in missed:
            return f"for {result.case} on {result.target}"
    for name, info in run.targets.items():
        if info.dry and info.installed and not info.available:
            return f"on {name}, which can't be opened"
    # The CPU's count of no copies is true, but is an answer only if the CPU was asked for.
    telling = able | {name for name, info in run.targets.items() if info.required}
    if not any(result.target in telling and result.status in _MEASURED for result in budgeted):
        return "on any target that can count them"
    return None


def _unmeasured_of_configured(run: Results, check: str, need: Need) -> str | None:
    """As for a flag, but case by case; and a target that a budget names must measure it."""
    asked = {b["case"]: b["targets"] for b in run.asked.get("budgets", ()) if b["check"] == check}
    able = {name for name, info in run.targets.items() if need in info.offers}
    telling = able | {name for name, info in run.targets.items() if info.required}
    measured, missed = set(), _missed(run)
    for result in (result for result in run.results if f"max_{check}" in result.metrics):
        named = not _names(result.target or "").isdisjoint(asked.get(result.case, ()))
        if result.key in missed and (named or result.target in able):
            return f"for {result.case} on {result.target}"
        if result.status in _MEASURED and (named or result.target in telling):
            measured.add(result.case)
    # A case with no result at all was left out with -k.
    for case in sorted({r.case for r in run.results if r.check == check} & asked.keys() - measured):
        where = "any target that can count them" if "*" in asked[case] else " or ".join(asked[case])
        return f"for {case} on {where}"
    return None


def cautions(run: Results) -> list[str]:
    """What the configuration asks for and this run didn't do, though that isn't a failure."""
    ran = {name for result in run.results for name in _names(result.target or "")}
    absent = {
        f"the configured max_{budget['check']} for {target} was not checked: it is not in this run"
        for budget in run.asked.get("budgets", ())
        for target in set(budget["targets"]) - ran - {"*"}
    }
    idle = [
        f'[cases."{pattern}"] matches no case of this run, so nothing in it applies'
        for pattern in run.asked.get("idle_tables", ())
    ]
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
    return [*run.gaps, *lost, *unlike, *sorted(absent), *idle, *_of_baselines(run)]


def _of_baselines(run: Results) -> list[str]:
    texts = [*locked.cautions(run), *run.asked.get("baseline_slips", ())]
    texts += (*stale.unapplied_limits(run), *unlisted.cautions(run))
    for each in run.stale[:_MOST_STALE]:
        cases = each["case"]
        which = ", ".join(cases) if len(cases) <= 2 else f"{cases[0]} and {len(cases) - 1} more"
        texts.append(f"stale entry {each['entry']} of {each['file']}, for {which}: {each['why']}")
    if more := len(run.stale[_MOST_STALE:]):
        texts.append(f"{more} more stale entries are in results.json")
    if unsure := [r for r in run.results if r.metrics.get("was") and r.status != "fail"]:
        count = counted(len(unsure), "recorded result")
        texts.append(f"{count} passed before and got no verdict now, such as {unsure[0].case}")
    return texts


def _names(target: str) -> set[str]:
    return {target, base_name(target).removesuffix(DRY_SUFFIX)}
