"""The exit status of a run, and the sentence that explains it."""

from epcheck.records.results import Result, Results

OK, FAILED, BAD_INPUT, NOT_CHECKED = 0, 1, 2, 3

_COUNTED_BY = {"max-memcpy": ("memcpy", "to_host"), "max-rebuilds": ("rebuilds", "builds")}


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
    return OK, "nothing new failed"


def _unchecked(run: Results) -> str | None:
    if all(result.status == "not_run" for result in run.results):
        return "nothing was checked"
    for check in run.asked.get("checks", ()):
        if not any(result.check == check for result in run.results):
            return f"nothing was checked for {check}: no case of this run has that check"
    for option, (check, metric) in _COUNTED_BY.items():
        if option in run.asked and (case := _first_unmeasured(run.results, check, metric)):
            return f"--{option} was not checked for {case}: no target gave a count"
    return None


def _first_unmeasured(results: tuple[Result, ...], check: str, metric: str) -> str | None:
    """A budget that nothing measured must not look as if it had been kept."""
    judged = [r for r in results if r.check == check and "budget" in r.metrics]
    measured = {r.case for r in judged if r.metrics.get(metric) is not None}
    unmeasured = [r.case for r in judged if r.case not in measured]
    return next(iter(unmeasured), None) if judged else "any model"


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
