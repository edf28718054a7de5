"""Whether a count of builds can be believed, and whether it is a count of what was asked for."""

from dataclasses import replace

from epcheck.records.observations import CallRecord, SessionRecord
from epcheck.records.results import Verdict

_STALL_RATIO = 3.0


def lost(record: SessionRecord) -> str | None:
    """What a second witness has against the log. Only then does a partial loss of lines show."""
    builds = record.builds or []
    witnesses: dict[str, list[int | None]] = {
        "the engine cache": [stage.engines_written for stage in record.stages],
        "the dry driver": [activity.builds for activity in record.driver[: len(builds)]],
    }
    for witness, counts in witnesses.items():
        if counts and None not in counts and counts != builds:
            return f"lost evidence: the log tells of builds {builds}, {witness} of {counts}"
    for index, stage in enumerate(record.stages):
        if doubt := stage.contradiction or _unlogged_stall(stage):
            where = f"run {index - 1}" if index else "session creation"
            return f"lost evidence: in {where}, {doubt}"
    return None


def _unlogged_stall(stage: CallRecord) -> str | None:
    if stage.suspicion is None:
        return None
    busy, again = stage.suspicion.busy_seconds, stage.suspicion.repeat_seconds
    if busy <= _STALL_RATIO * again:
        return None
    return (
        f"the log tells of no build, yet the provider worked for {busy:.2g} s, "
        f"and for {again:.2g} s when the run was repeated"
    )


def unless_options_ignored(record: SessionRecord, verdict: Verdict) -> Verdict:
    """The builds of a provider that ignored an option say nothing about that option."""
    if not record.ignored_options:
        return verdict
    metrics = verdict.metrics | {"ignored_options": record.ignored_options}
    by_evidence: dict[str, list[str]] = {}
    for option, evidence in record.ignored_options.items():
        by_evidence.setdefault(evidence, []).append(option)
    told = [f"the provider ignored {', '.join(names)}: {why}" for why, names in by_evidence.items()]
    text = "; ".join(filter(None, [verdict.message, *told]))
    if verdict.status == "fail":
        return replace(verdict, message=text, metrics=metrics)
    return Verdict("fail", text, "invariant", "provider", metrics)
