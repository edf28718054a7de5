"""Lists what changed between two runs, or between two targets."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace

from epcheck.baselines.case_names import with_ids_of
from epcheck.lines import counted, joined
from epcheck.records.changes import TITLES, Change, Comparison
from epcheck.records.results import Results
from epcheck.results import status
from epcheck.results.compare import counts, times, verdicts, versions
from epcheck.results.compare.pairing import Pairing, pair_up, unfiltered_beside

_ORDER = {kind: index for index, kind in enumerate(TITLES)}


def compare(
    old: Results,
    new: Results,
    names: tuple[str, str],
    targets: Mapping[str, str] | None = None,
    related: bool = False,
) -> Comparison:
    """Compares the statuses, counts, times and versions of two runs, which reports call `names`.

    `targets` limits the comparison to some targets of `old`, and maps each to its counterpart in
    `new`. Runs with no case in common aren't compared, unless they are known to be `related`.
    """
    if old is not new:
        old, new = unfiltered_beside(old, new), unfiltered_beside(new, old)
    paired = pair_up(old, new, targets)
    notes = list(_notes(old, new, paired))
    if paired.unrelated and not related:
        return Comparison(*names, notes=("The two have no case in common.", *notes))
    skipped: Counter[str] = Counter()  # how often each note applies; "{n}" in it takes the number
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
    """Sorts changes by kind. Within a kind, whole targets come first, then the largest ratios."""

    def place(change: Change) -> tuple[int, bool, float]:
        ratio = change.ratio or 1
        return _ORDER[change.kind], change.case is not None, min(ratio, 1 / ratio)

    return tuple(sorted(changes, key=place))


def as_remark(change: Change, why: str) -> Change:
    """Turns a change into one that raises no alarm."""
    return replace(change, kind="remark", detail=joined(why, change.detail))


def conclude(comparison: Comparison, new: Results) -> tuple[int, str]:
    """The exit status of `epcheck compare`, and the sentence that explains it."""
    if comparison.worse:
        return status.FAILED, f"{counted(len(comparison.worse), 'change')} for the worse"
    if not comparison.compared:
        return status.NOT_CHECKED, "nothing could be compared"
    sentence = f"nothing got worse in {counted(comparison.compared, 'result')}"
    clear = comparison.times_compared - comparison.times_unclear
    if clear:
        sentence += f" and {counted(clear, 'timing')}"
    if comparison.times_unclear:
        sentence += f"; {counted(comparison.times_unclear, 'timing')} could hide a slowdown"
    if comparison.still_failing:
        sentence += f"; {status.still_failing(comparison.still_failing)}"
    if not new.complete:
        return status.NOT_CHECKED, f"the new run is incomplete; {sentence}"
    if comparison.times_refused:
        sentence += f"; refused to compare {counted(comparison.times_refused, 'timing')}"
    return status.OK, sentence


def newly_unproven(old: Results, new: Results) -> list[str]:
    """The targets and cases that only the new run was asked for, and that it didn't prove."""
    unproven = []
    for name, info in new.targets.items():
        if info.required and not info.available and name not in old.targets:
            unproven.append(f"{name} can't be opened")
    old_keys = {result.key for result in with_ids_of(new, old).results}
    for gap in status.unproven(new):
        if gap.results and not any(result.key in old_keys for result in gap.results):
            unproven.append(gap.what)
    return unproven


def _notes(old: Results, new: Results, paired: Pairing) -> Iterator[str]:
    """Yields what limits the comparison: an incomplete run, results left out, other sizes."""
    for word, run in {"old": old, "new": new}.items():
        if not run.complete:
            yield f"The {word} run is incomplete: {'; '.join(run.gaps) or 'it was cut short'}."
    for why, number in paired.left_out.items():
        yield f"Not compared: {counted(number, 'result')} of the old run, as the new one {why}."
    dims = [run.asked.get("dims") for run in (old, new)]
    if dims[0] != dims[1] and all("selection" in run.asked for run in (old, new)):
        before, after = (" ".join(values or ["none"]) for values in dims)
        yield f"The runs had other --dim values ({before}, then {after})."
