"""`rebuilds`: the engines that a provider builds as shapes change."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from epcheck.checks.rebuilds import build_evidence, given_profiles
from epcheck.checks.rebuilds import causes as rebuild_causes
from epcheck.checks.verdicts import unless_provider_ran
from epcheck.model.profile_syntax import Profiles
from epcheck.model.types import Model, Step
from epcheck.records.observations import CallRecord, SessionRecord
from epcheck.records.results import Verdict

NO_EVIDENCE = "the provider gives no evidence of its builds"

_STALL_RATIO, _STALL_SECONDS = 3.0, 0.05
_STEERED_BY_VALUES = ("NonZero", "NonMaxSuppression", "Unique", "Compress", "If", "Loop")
_UNCOUNTED = {"builds": None, "build_seconds": None, "rebuilds": None}


@dataclass(frozen=True)
class ShapeLogSummary:
    """The shape log that the steps came from."""

    file: str
    rows: int
    lines: list[int]
    """That of each step."""
    ignored_columns: list[str]
    predicted_rebuilds: int | None
    """Over all its rows."""
    lacking_dims: Sequence[str] = ()


@dataclass(frozen=True)
class BuildPrediction:
    """What follows from the provider's rule, where that is known."""

    predicted: list[int] | None = None
    by_range: bool = False
    """It builds only for a size beyond those that it has seen."""
    logged: ShapeLogSummary | None = None


@dataclass(frozen=True)
class RebuildsObservation:
    """A session that ran a sequence of shapes from cold."""

    model: Model
    steps: Sequence[Step]
    record: SessionRecord
    budget: int | None = None
    explicit: bool = False
    """True if the session had explicit profiles, derived or given."""
    given_profiles: Profiles | None = None
    ops: Sequence[str] = ()
    """The operators on which the sizes of the engines' inputs may depend."""
    prediction: BuildPrediction = BuildPrediction()
    answers: tuple[Verdict, Verdict] | None = None
    """If it rebuilt: the parity of the runs before the first rebuild, and of all the runs."""
    cure: str | None = None
    advice: dict[str, Any] | None = None
    """The profile that avoids the rebuilds, and what happened when it was tried."""
    has_one_stored_shape: bool = False
    """True if the model is dynamic, but its stored data sets never change the shapes."""


def judge(observation: RebuildsObservation) -> Verdict:
    """Fails builds over the budget, profiles with no effect, and wrong answers after a rebuild."""
    model, steps, record = observation.model, observation.steps, observation.record
    verdict = judge_count(observation)
    if observation.given_profiles:
        verdict = given_profiles.judge(verdict, observation.given_profiles, model, steps, record)
    elif record.derived_options:
        verdict = replace(verdict, metrics=verdict.metrics | {"profile": record.derived_options})
    if observation.answers:
        verdict = with_answers(verdict, *observation.answers)
    if observation.cure:
        verdict = replace(verdict, metrics=verdict.metrics | {"cure": observation.cure})
        if verdict.kind == "budget":
            verdict = replace(verdict, message=f"{verdict.message}\ncure: {observation.cure}")
    if observation.advice:
        verdict = replace(verdict, metrics=verdict.metrics | {"advice": observation.advice})
    return verdict


def judge_count(observation: RebuildsObservation) -> Verdict:
    """The verdict on the number of builds alone."""
    record, steps, prediction = observation.record, observation.steps, observation.prediction
    dims = {name: [step.dims.get(name) for step in steps] for step in steps for name in step.dims}
    metrics: dict[str, Any] = {"dims": dims, "predicted_builds": prediction.predicted}
    if prediction.logged:
        metrics["shape_log"] = vars(prediction.logged)
    verdict = _judge(observation)
    verdict = unless_provider_ran(record, replace(verdict, metrics=verdict.metrics | metrics))
    return build_evidence.unless_options_ignored(record, verdict)


def count_rebuilds(record: SessionRecord) -> int:
    """The builds after each engine's first."""
    return sum(rebuild_causes.rebuilds_by_stage(record))


def build_seconds(record: SessionRecord) -> list[float] | None:
    return None if record.dry else [_seconds(stage) for stage in record.stages]


def timing(record: SessionRecord) -> dict[str, Any] | None:
    """What a user would wait for."""
    if record.dry or not record.runs:
        return None
    quiet = [run.seconds if at and not run.builds else None for at, run in enumerate(record.runs)]
    return {
        "stalled_seconds": sum(map(_seconds, record.runs)),
        "worst_step_seconds": max(run.seconds for run in record.runs),
        "first_answer_seconds": sum(stage.seconds for stage in record.stages[:2]),
        "steady_seconds": list(record.steady_seconds or quiet),
    }


def steered_by_values(ops: Iterable[str]) -> str | None:
    return next((op for op in ops if op in _STEERED_BY_VALUES), None)


def doubt_about_count(
    record: SessionRecord, ops: Sequence[str], predicted: list[int] | None = None
) -> str | None:
    """`ops` are the operators on which the engines' inputs may depend."""
    if not sum(record.builds or []) and not record.fell_back:
        return "lost evidence: the provider ran the model, yet its log tells of no build"
    if lost := build_evidence.lost(record):
        return lost
    if not any(activity.kernel_launches for activity in record.driver):
        return None
    if steered := steered_by_values(ops):
        return f"{steered} shapes the run by values, and the dry driver's CUDA kernels compute none"
    if predicted not in (None, record.builds):
        return (
            f"builds {_listed(record.builds)}, but {_listed(predicted)} predicted: a size may rest "
            "on the dry driver's CUDA kernels, which compute nothing"
        )
    return None


def with_answers(verdict: Verdict, before: Verdict, after: Verdict) -> Verdict:
    """Given the parity of the runs before the first rebuild, and of all the runs."""
    metrics = verdict.metrics | {"parity_after_rebuilds": after.status}
    if after.status != "fail":
        return replace(verdict, metrics=metrics)
    if before.status != "fail":
        text = f"wrong after a rebuild: {after.message}\n{verdict.message}"
        return replace(after, message=text, metrics=after.metrics | metrics)
    if verdict.status == "fail":
        return replace(verdict, metrics=metrics)
    text = f"{verdict.message}, but the answers are wrong even before a rebuild: {before.message}"
    return Verdict("inconclusive", text, metrics=metrics)


def _judge(observation: RebuildsObservation) -> Verdict:
    record, steps, prediction = observation.record, observation.steps, observation.prediction
    budget, explicit, ops = observation.budget, observation.explicit, observation.ops
    builds, logged = record.builds, prediction.logged
    if builds is None:
        return Verdict("pass", metrics=dict(_UNCOUNTED)) if record.fell_back else _stalls(record)
    if doubt := doubt_about_count(record, ops, prediction.predicted):
        return Verdict("inconclusive", doubt, metrics=dict(_UNCOUNTED))
    rebuilds, seconds = count_rebuilds(record), build_seconds(record)
    causes = rebuild_causes.causes(record, steps, prediction.by_range)
    metrics: dict[str, Any] = {"builds": builds, "build_seconds": seconds, "rebuilds": rebuilds}
    metrics |= {"causes": causes, "timing": timing(record)}
    text = _count_in_words(record, prediction)
    if explicit and any(builds[1:]):
        text += ": the explicit profiles did not take effect"
        return Verdict("fail", text, "invariant", "unknown", metrics)
    if budget is None:
        return Verdict("pass", text, metrics=metrics)
    if max(rebuilds, (logged and logged.predicted_rebuilds) or 0) > budget:
        text = "\n".join([f"{text}: over the budget of {budget}", *rebuild_causes.lines(causes)])
        return Verdict("fail", text, "budget", "model", metrics)
    if not explicit and observation.has_one_stored_shape:
        text += ": the data sets have one shape, so the budget is not known to be kept; give --dim"
        return Verdict("inconclusive", text, metrics=metrics)
    if logged and logged.lacking_dims:
        names = ", ".join(logged.lacking_dims)
        text += f": the log has no sizes for {names}, so the budget is not known to be kept"
        return Verdict("inconclusive", text, metrics=metrics)
    if logged and logged.predicted_rebuilds is None and logged.rows > len(steps):
        text += ": the others' builds can't be predicted, so the budget is not known to be kept"
        return Verdict("inconclusive", text, metrics=metrics)
    return Verdict("pass", text, metrics=metrics)


def _count_in_words(record: SessionRecord, prediction: BuildPrediction) -> str:
    text = f"builds {_listed(record.builds)}, {count_rebuilds(record)} after the first"
    if (seconds := build_seconds(record)) is not None:
        text += f", {sum(seconds):.3g} s in all"
    if prediction.predicted == record.builds:
        text += ", as predicted"
    elif prediction.predicted:
        text += f", but {_listed(prediction.predicted)} predicted"
    if (logged := prediction.logged) and logged.rows > len(logged.lines):
        text += f"; that is in {len(logged.lines)} of the log's {logged.rows:,} rows"
        if logged.predicted_rebuilds is not None:
            text += f", with {logged.predicted_rebuilds:,} predicted for all"
    return text


def _listed(builds: Sequence[int] | None) -> str:
    return f"[{','.join(map(str, builds or ()))}]"


def _seconds(stage: CallRecord) -> float:
    times = [build.seconds for build in stage.builds or ()]
    # A build whose start wasn't logged took at most the whole stage.
    return stage.seconds if None in times else float(sum(filter(None, times)))


def _stalls(record: SessionRecord) -> Verdict:
    stalls = [
        {"step": step, "seconds": run.seconds, "steady_seconds": steady}
        for step, (run, steady) in enumerate(
            zip(record.runs, record.steady_seconds or (), strict=True)
        )
        if run.seconds > _STALL_RATIO * steady and run.seconds - steady > _STALL_SECONDS
    ]
    seen = ", ".join(f"run {stall['step']} ({stall['seconds']:.2g} s)" for stall in stalls)
    text = f"suspected builds in {seen}" if stalls else "no run stalled"
    return Verdict(
        "inconclusive",
        f"{NO_EVIDENCE}; {text}",
        metrics=_UNCOUNTED | {"suspected_stalls": stalls},
    )
