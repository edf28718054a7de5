"""The exit status of a run, and the sentence that explains it."""

from epcheck.records.results import Results
from epcheck.records.targets import Need

OK, FAILED, BAD_INPUT, NOT_CHECKED = 0, 1, 2, 3

_COUNTED_BY: dict[str, tuple[str, Need]] = {
    "max-memcpy": ("memcpy", "device_memory"),
    "max-rebuilds": ("rebuilds", "build_evidence"),
}
_MEASURED = ("pass", "fail", "fallback")


def conclude(run: Results) -> tuple[int, str]:
    """The gravest reason wins: a missing target, bad input, a failure, nothing checked."""
    missing = [name for name, info in run.targets.items() if info.required and not info.available]
    if missing:
        return NOT_CHECKED, f"can't open {', '.join(missing)}"
    bad = {result.case for result in run.results if result.metrics.get("bad_input")}
    if bad:
        return BAD_INPUT, f"bad input in {_count(len(bad), 'case')}"
    if failed := sum(result.newly_failed for result in run.results):
        return FAILED, _count(failed, "new failure")
    if not run.complete:
        return NOT_CHECKED, "the run was cut short"
    if gap := _unchecked(run):
        return NOT_CHECKED, gap
    if not any(result.status == "pass" for result in run.results):
        return OK, "nothing new failed, but nothing passed either"
    return OK, "nothing new failed"


def _unchecked(run: Results) -> str | None:
    if all(result.status == "not_run" for result in run.results):
        return "nothing was checked"
    for check in run.asked.get("checks", ()):
        if not any(result.check == check for result in run.results):
            return f"nothing was checked for {check}: no case of this run has that check"
    for option, (check, need) in _COUNTED_BY.items():
        if option in run.asked and (gap := _unmeasured(run, check, need)):
            return f"--{option} was not checked {gap}"
    return None


def _unmeasured(run: Results, check: str, need: Need) -> str | None:
    """A budget that was not measured where it matters must not look as if it had been kept."""
    budgeted = [r for r in run.results if "budget" in r.metrics and r.check in (check, "custom")]
    able = {name for name, info in run.targets.items() if need in info.offers}
    for result in budgeted:
        if result.target in able and result.status not in _MEASURED:
            return f"for {result.case} on {result.target}"
    for name, info in run.targets.items():
        if info.dry and info.installed and not info.available:
            return f"on {name}, which can't be opened"
    # The CPU's count of no copies is true, but is an answer only if the CPU was asked for.
    telling = able | {name for name, info in run.targets.items() if info.required}
    if not any(result.target in telling and result.status in _MEASURED for result in budgeted):
        return "on any target that can count them"
    return None


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
