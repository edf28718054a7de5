"""What it means that a result's status changed."""

from epcheck.baselines.recorded_failures import difference, record_of
from epcheck.records.changes import Change, ChangeKind
from epcheck.records.results import Result, Results
from epcheck.results.compare.pairing import why_left_out

_NO_VERDICT = ("inconclusive", "not_run")
_LONGEST_DETAIL = 300


def of_pair(old: Result, new: Result) -> Change | None:
    if why := _worse_mismatch(old, new):
        return between(old, new, "new_failure", _in_words(old), _in_words(new), why)
    if (old.status, old.kind, old.newly_failed) == (new.status, new.kind, new.newly_failed):
        return None
    kind, why = _meaning(old, new)
    details = why, _gist(new) * (new.status != "pass")
    return between(old, new, kind, _in_words(old), _in_words(new), *details)


def still_fails(old: Result, new: Result) -> bool:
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
    return about(old, "lost_coverage", _in_words(old), "gone")


def of_added(new: Result, old_run: Results) -> Change | None:
    if not new.newly_failed:
        return None
    if why := why_left_out(old_run, new):
        return about(new, "remark", "absent", _in_words(new), f"the old run {why}; {_gist(new)}")
    return about(new, "new_failure", "absent", _in_words(new), _gist(new))


def about(result: Result, kind: ChangeKind, before: str, after: str, detail: str = "") -> Change:
    return Change(kind, result.case, result.target, result.check, before, after, detail, result.dry)


def between(
    old: Result, new: Result, kind: ChangeKind, before: str, after: str, *details: str
) -> Change:
    """A change to the model may explain it, but excuses nothing."""
    other_model = bool(old.ops and new.ops) and set(old.ops) != set(new.ops)
    told = filter(None, [*details, "the model's operators changed" * other_model])
    return about(new, kind, before, after, "; ".join(told))


def _meaning(old: Result, new: Result) -> tuple[ChangeKind, str]:
    if (old.status, old.kind) == (new.status, new.kind):
        if new.known:
            return "remark", "a baseline expects it now"
        return "new_failure", "no baseline expects it any more"
    if not new.newly_failed and _is_chance(old, new):
        return "remark", "a known failure that comes and goes"
    if new.status == "fail":
        seen_first = new.known and old.status in _NO_VERDICT
        return "remark" if seen_first else "new_failure", ""
    if new.status == "pass":
        return "fixed" if old.status == "fail" else "gained_coverage", ""
    if old.status == "pass" or (old.status, new.status) == ("fallback", "unsupported"):
        return "lost_coverage", ""
    if old.status == "fail" and new.status in _NO_VERDICT:
        return "lost_coverage", "not fixed, but no longer checked"
    return "remark", ""


def _is_chance(old: Result, new: Result) -> bool:
    """A race is still lost as coverage where it isn't run at all."""
    return new.status != "not_run" and any(
        # A race has `attempts` even in the files of releases that didn't write `intermittent`.
        each.known and not each.metrics.keys().isdisjoint(("intermittent", "attempts"))
        for each in (old, new)
    )


def _in_words(result: Result) -> str:
    more = ", ".join(filter(None, [result.kind, "known" * result.known]))
    return result.status.replace("_", " ") + f" ({more})" * bool(more)


def _gist(result: Result) -> str:
    return result.message.partition("\n")[0][:_LONGEST_DETAIL]
