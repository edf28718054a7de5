"""Judges how a model was saved with EPContext nodes, and what its sessions then did."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from epcheck.checks import verdicts
from epcheck.checks.compiled.metrics import CompiledMetrics
from epcheck.checks.metrics import SessionMetrics
from epcheck.checks.parity.judge import DRY
from epcheck.checks.parity.metrics import ParityMetrics
from epcheck.lines import counted, first_line
from epcheck.records.observations import SessionRecord, WorkerFailure
from epcheck.records.results import Verdict

NOT_SAVED, NOT_LOADED = "a compiled model can't be saved", "a compiled model fails"
WRONG, REBUILT = "a compiled model gives wrong answers", "a compiled model is built again"
RENAMED = "a compiled model has other inputs or outputs"


@dataclass
class CompiledObservation:
    """What saving one model and loading it again has shown."""

    record: SessionRecord
    """The source model's own session."""
    parity: Verdict
    """The verdict on that session's answers."""
    forms: list[str] = field(default_factory=list)
    partitions: int = 0
    builds: int | None = 0
    """The builds in the sessions of the saved models. None if they can't be counted."""
    problems: list[Verdict] = field(default_factory=list)
    """The verdicts other than a pass on single calls, in the order of the calls."""
    untested: list[str] = field(default_factory=list)


def judge(observation: CompiledObservation) -> Verdict:
    """The first failure, else the first doubt, else a pass that says what it proves."""
    problems = sorted(observation.problems, key=lambda verdict: verdict.status != "fail")
    verdict = problems[0] if problems else _without_problems(observation)
    metrics = CompiledMetrics(
        forms=observation.forms,
        partitions=observation.partitions,
        builds_on_load=observation.builds,
        untested=observation.untested,
    )
    return verdicts.unless_provider_ran(observation.record, metrics.added_to(verdict))


def _without_problems(observation: CompiledObservation) -> Verdict:
    if not observation.forms:
        return Verdict("unsupported", observation.untested[0])
    saved = f"{counted(observation.partitions, 'partition')}, {' and '.join(observation.forms)}"
    if observation.builds is None:
        loads = f"loads in another process ({saved}), but the target's builds can't be counted"
    else:
        loads = f"loads in another process with no build ({saved})"
    if observation.record.dry:
        return Verdict("inconclusive", f"{DRY}; it {loads}")
    if observation.parity.status != "pass":
        why = first_line(observation.parity.message)
        return Verdict("inconclusive", f"the source model's answers are not proven; {why}")
    return Verdict("pass", "; not tested: ".join([f"is right, and {loads}", *observation.untested]))


def of_failure(symptom: str, how: str, record: SessionRecord, failure: WorkerFailure) -> Verdict:
    """The verdict on an error, a crash or a timeout that the source model's session didn't have."""
    verdict = verdicts.of_failure(record, failure)
    if verdict.status == "unsupported":  # the provider doesn't take its own EPContext node
        verdict = verdicts.failed_verdict(failure)
    return _fault(symptom, how, verdict) if verdict.status == "fail" else verdict


def of_signature(
    how: str, source: Mapping[str, Sequence[str]], saved: Mapping[str, Sequence[str]]
) -> Verdict | None:
    """Fails a model that a caller of the source model, who may go by position, can't use."""
    for side, names in source.items():
        if saved[side] != names:
            text = f"its {side} are {saved[side]}, and the source model's are {names}"
            return _fault(RENAMED, how, Verdict("fail", text, "invariant"))
    return None


def of_builds(how: str, step: int | None, builds: int, dry: bool) -> Verdict:
    """The failure of a call that built although its model is compiled."""
    where = "as the session is created" if step is None else f"in run {step}"
    text = f"{counted(builds, 'build')} {where}{verdicts.SEEN_DRY if dry else ''}"
    verdict = SessionMetrics(step=step).added_to(Verdict("fail", text, "invariant"))
    return _fault(REBUILT, how, verdict)


def of_other_bits(how: str, step: int, loaded: Verdict, source: Verdict) -> Verdict | None:
    """Judges a run that differs from the source model's, by the parity of each. None if right."""
    if loaded.status == "fail" and source.status != "fail":
        return SessionMetrics(step=step).added_to(_fault(WRONG, how, loaded))
    # The outputs of a noisy model are proven only together with its nodes, which are compiled now.
    if loaded.status == "pass" and not ParityMetrics.read(loaded.metrics).noisy:
        return None
    text = "a compiled model's answers differ from its source model's, and can't be judged"
    return Verdict("inconclusive", f"{text}; {how}, {first_line(loaded.message)}")


def _fault(symptom: str, how: str, verdict: Verdict) -> Verdict:
    verdict = replace(verdict, message=f"{symptom} ({how}): {verdict.message}", blame="provider")
    return CompiledMetrics(symptom=symptom).added_to(verdict)
