"""What changed between two runs, or between two targets."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace

from epcheck.baselines.case_names import with_ids_of
from epcheck.lines import counted
from epcheck.records.changes import TITLES, Change, Comparison
from epcheck.records.results import Results
from epcheck.results import status
from epcheck.results.compare import counts, times, verdicts, versions
from epcheck.results.compare.pairing import Pairing, beside, pair_up

_ORDER = {kind: at for at, kind in enumerate(TITLES)}


def compare(
    old: Results,
    new: Results,
    names: tuple[str, str],
    targets: Mapping[str, str] | None = None,
    related: bool = False,
) -> Comparison:
    """`targets` limits it to these of `old`, each against the one of `new` that it maps to.

    Runs with no case in common aren't compared, unless they are known to be `related`.
    """
    if old is not new:
        old, new = beside(old, new), beside(new, old)
    paired = pair_up(old, new, targets)
    notes = list(_cautions(old, new, paired))
    if paired.unrelated and not related:
        return Comparison(*names, notes=("The two have no case in common.", *notes))
    skipped: Counter[str] = Counter()
    timed = times.compare(old, new, paired.both, skipped)
    changes = [
        *paired.target_changes,
        *(verdicts.of_gone(result) for result in paired.gone),
        *filter(None, (verdicts.of_added(result, old) for result in paired.added)),
        *filter(None, (verdicts.of_pair(*pair) for pair in paired.both)),
        *counts.compare(paired.both, skipped),
        *timed.changes,
    ]
    notes += [reason.replace("{n}", f"{number:,}", 1) for reason, number in skipped.items()]
    return Comparison(
        *names,
        compared=sum(a.status != "not_run" or b.status != "not_run" for a, b in paired.both),
        times_compared=timed.compared,
        times_refused=timed.refused,
        times_unclear=timed.unclear,
        still_failing=sum(verdicts.still_fails(*pair) for pair in paired.both),
        changes=in_order(changes),
        versions=versions.between(versions.of(old), versions.of(new), paired.targets),
        notes=tuple(notes),
    )


def in_order(changes: list[Change]) -> tuple[Change, ...]:
    """Of each kind, whole targets first, then the largest ratios."""

    def place(change: Change) -> tuple[int, bool, float]:
        ratio = change.ratio or 1
        return _ORDER[change.kind], change.case is not None, min(ratio, 1 / ratio)

    return tuple(sorted(changes, key=place))


def as_remark(change: Change, why: str) -> Change:
    return replace(change, kind="remark", detail="; ".join(filter(None, [why, change.detail])))


def conclude(comparison: Comparison, new: Results) -> tuple[int, str]:
    """The exit status of `epcheck compare`, and the sentence that explains it."""
    if comparison.worse:
        return status.FAILED, f"{counted(len(comparison.worse), 'change')} for the worse"
    if not comparison.compared:
        return status.NOT_CHECKED, "nothing could be compared"
    so_far = f"nothing got worse in {counted(comparison.compared, 'result')}"
    clear = comparison.times_compared - comparison.times_unclear
    so_far += f" and {counted(clear, 'time')}" * bool(clear)
    if comparison.times_unclear:
        so_far += f"; {counted(comparison.times_unclear, 'time')} could hide a slowdown"
    if comparison.still_failing:
        so_far += f"; {status.still_failing(comparison.still_failing)}"
    if not new.complete:
        return status.NOT_CHECKED, f"the new run is incomplete; {so_far}"
    if comparison.times_refused:
        so_far += f"; refused to compare {counted(comparison.times_refused, 'time')}"
    return status.OK, so_far


def newly_unproven(old: Results, new: Results) -> list[str]:
    """The targets and cases that only the new run was asked for, and that it didn't prove."""
    found = []
    for name, info in new.targets.items():
        if info.required and not info.available and name not in old.targets:
            found.append(f"{name} can't be opened")
    old_keys = {result.key for result in with_ids_of(new, old).results}
    for gap in status.unproven(new):
        if gap.results and not any(result.key in old_keys for result in gap.results):
            found.append(gap.what)
    return found


def _cautions(old: Results, new: Results, paired: Pairing) -> Iterator[str]:
    for word, run in {"old": old, "new": new}.items():
        if not run.complete:
            yield f"The {word} run is incomplete: {'; '.join(run.gaps) or 'it was cut short'}."
    for why, number in paired.left_out.items():
        yield f"Not compared: {counted(number, 'result')} of the old run, as the new one {why}."
    dims = [run.asked.get("dims") for run in (old, new)]
    if dims[0] != dims[1] and all("selection" in run.asked for run in (old, new)):
        before, after = (" ".join(map(str, each or ["none"])) for each in dims)
        yield f"The runs had other --dim values ({before}, then {after})."
