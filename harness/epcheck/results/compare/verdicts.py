"""Classifies the change in a result's status between two runs, such as a new failure or a fix."""

from epcheck.baselines.recorded_failures import difference, record_of
from epcheck.lines import ORT_FAULT, first_line, joined
from epcheck.records.changes import Change, ChangeKind
from epcheck.records.results import Result, Results
from epcheck.results.compare.pairing import why_left_out

_NO_VERDICT = ("inconclusive", "not_run")
_MAX_DETAIL_LENGTH = 300


def of_pair(old: Result, new: Result) -> Change | None:
    """The change in status between two results, or None if there is none."""
    if why := _worse_mismatch(old, new):
        return between(old, new, "new_failure", _in_words(old), _in_words(new), why)
    if (old.status, old.kind, old.newly_failed) == (new.status, new.kind, new.newly_failed):
        return None
    kind, why = _classify(old, new)
    if new.status != "pass":
        why = joined(why, _first_line(new))
    return between(old, new, kind, _in_words(old), _in_words(new), why)


def still_fails(old: Result, new: Result) -> bool:
    """True if both results fail in the same way, and no baseline expects that."""
    both_fail = old.newly_failed and new.newly_failed and old.kind == new.kind
    return both_fail and not _worse_mismatch(old, new)


def _worse_mismatch(old: Result, new: Result) -> str | None:
    """How a mismatch of both runs has grown, by the rule that a baseline applies."""
    if not (old.newly_failed and new.newly_failed and old.kind == new.kind == "mismatch"):
        return None
    before, now = record_of(old), record_of(new)
    if before is None or now is None or now.outputs is None:
        return None
    return difference(before.model_copy(update={"model": None}), now)


def of_gone(old: Result) -> Change:
    """The change for a result that the new run should have had, and lacks."""
    return about(old, "lost_coverage", _in_words(old), "gone")


def of_added(new: Result, old_run: Results) -> Change | None:
    """The change for a result that the old run lacks. Only a failure makes one."""
    if not new.newly_failed:
        return None
    if why := why_left_out(old_run, new):
        return about(
            new, "remark", "absent", _in_words(new), f"the old run {why}; {_first_line(new)}"
        )
    return about(new, "new_failure", "absent", _in_words(new), _first_line(new))


def about(result: Result, kind: ChangeKind, before: str, after: str, detail: str = "") -> Change:
    """A change about the result's case, target and check."""
    return Change(kind, result.case, result.target, result.check, before, after, detail, result.dry)


def between(
    old: Result, new: Result, kind: ChangeKind, before: str, after: str, detail: str = ""
) -> Change:
    """A change between two results. Its detail says if the model's operators changed."""
    if old.ops and new.ops and set(old.ops) != set(new.ops):
        detail = joined(detail, "the model's operators changed")
    return about(new, kind, before, after, detail)


def _classify(old: Result, new: Result) -> tuple[ChangeKind, str]:
    """The kind of a change in status, with a remark that may be empty."""
    if new.ort_fault and old.status != "pass":
        return "remark", ""
    if (old.status, old.kind) == (new.status, new.kind):
        if new.known:
            return "remark", "it is now in a baseline"
        if old.ort_fault:
            return "new_failure", f"it is no longer shown to be {ORT_FAULT}"
        return "new_failure", "it is no longer in a baseline"
    if not new.newly_failed and _is_intermittent(old, new):
        return "remark", "a known failure that comes and goes"
    if new.status == "fail":
        first_verdict = new.known and old.status in _NO_VERDICT
        return "remark" if first_verdict else "new_failure", ""
    if new.status == "pass":
        return "fixed" if old.status == "fail" and not old.ort_fault else "gained_coverage", ""
    if old.status == "pass" or (old.status, new.status) == ("fallback", "unsupported"):
        return "lost_coverage", ""
    if old.status == "fail" and not old.ort_fault and new.status in _NO_VERDICT:
        return "lost_coverage", "not fixed, but no longer checked"
    return "remark", ""


def _is_intermittent(old: Result, new: Result) -> bool:
    """True if either result is a known intermittent failure, and the new one ran.

    A race that isn't run at all is still lost coverage.
    """
    return new.status != "not_run" and any(
        # A race has `attempts` even in the files of releases that didn't write `intermittent`.
        result.known and not result.metrics.keys().isdisjoint(("intermittent", "attempts"))
        for result in (old, new)
    )


def _in_words(result: Result) -> str:
    """A result's status, as in `fail (crash, known)`."""
    status = result.status.replace("_", " ")
    excuse = {"known": "known", "ort_fault": ORT_FAULT}.get(result.state)
    details = joined(result.kind, excuse, separator=", ")
    return f"{status} ({details})" if details else status


def _first_line(result: Result) -> str:
    return first_line(result.message, _MAX_DETAIL_LENGTH)
