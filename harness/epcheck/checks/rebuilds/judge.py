"""Judges the engines that a provider built while a session ran a sequence of shapes.

A *rebuild* is any build after an engine's first. A *profile* gives TensorRT each input's range of
shapes: with an explicit one, it should build only when the session is created.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from epcheck.checks.rebuilds import build_counts
from epcheck.checks.rebuilds.build_counts import format_builds
from epcheck.checks.rebuilds.metrics import (
    ProfileAdvice,
    RebuildsMetrics,
    ShapeLogSummary,
    SuspectedStall,
)
from epcheck.checks.verdicts import unless_provider_ran
from epcheck.execution.profiles import taken_in
from epcheck.inputs import profile_fit
from epcheck.model.profile_syntax import Profiles, as_options
from epcheck.model.types import Model, Step
from epcheck.records.observations import SessionRecord
from epcheck.records.results import Verdict

NO_EVIDENCE = "the provider gives no evidence of its builds"

_SHORTEST_STALL_SECONDS = 0.05


@dataclass(frozen=True)
class BuildPrediction:
    """The builds that follow from the provider's rule, where that is known."""

    builds: list[int] | None = None
    by_range: bool = False
    """True if the provider builds only for a size outside the range that it has seen."""
    shape_log: ShapeLogSummary | None = None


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
    advice: ProfileAdvice | None = None
    has_one_stored_shape: bool = False
    """True if the model is dynamic, but its stored data sets never change the shapes."""

    @property
    def why_count_is_unreliable(self) -> str | None:
        """Why the log's count of builds can't be believed, if it can't."""
        return build_counts.why_count_is_unreliable(self.record, self.ops, self.prediction.builds)


def judge(observation: RebuildsObservation) -> Verdict:
    """Fails builds over the budget, profiles with no effect, and wrong answers after a rebuild."""
    record, given = observation.record, observation.given_profiles
    verdict = unless_provider_ran(record, _judge_count(observation))
    if record.ignored_options:
        verdict = _fail_for_ignored_options(verdict, record.ignored_options)
    if given and verdict.status == "pass":
        why = why_profiles_had_no_effect(given, observation.model, observation.steps, record)
        if why:
            text = f"{verdict.message}: the explicit profiles did not take effect: {why}"
            verdict = Verdict("fail", text, "invariant", "provider", verdict.metrics)
    if observation.answers:
        verdict = _judge_answers(verdict, *observation.answers)
    if observation.cure and verdict.kind == "budget":
        verdict = replace(verdict, message=f"{verdict.message}\ncure: {observation.cure}")
    return _common_metrics(observation).added_to(verdict)


def _common_metrics(observation: RebuildsObservation) -> RebuildsMetrics:
    """The metrics that are recorded whether or not the builds could be counted."""
    record, steps, given = observation.record, observation.steps, observation.given_profiles
    names = dict.fromkeys(name for step in steps for name in step.dims)
    metrics = RebuildsMetrics(
        dims={name: [step.dims.get(name) for step in steps] for name in names},
        predicted_builds=observation.prediction.builds,
    )
    if observation.prediction.shape_log:
        metrics.shape_log = observation.prediction.shape_log
    if record.ignored_options:
        metrics.ignored_options = record.ignored_options
    if given:
        metrics.profile = record.derived_options or as_options(given.ranges)
        metrics.cautions = _cautions(given, observation.model, record)
    elif record.derived_options:
        metrics.profile = record.derived_options
    if observation.answers:
        metrics.parity_after_rebuilds = observation.answers[1].status
    if observation.cure:
        metrics.cure = observation.cure
    if observation.advice:
        metrics.advice = observation.advice
    return metrics


def _judge_count(observation: RebuildsObservation) -> Verdict:
    """The verdict on the number of builds alone."""
    record, prediction, budget = observation.record, observation.prediction, observation.budget
    if record.builds is None or observation.why_count_is_unreliable:
        return _judge_without_count(observation)
    rebuilds = build_counts.count_rebuilds(record)
    metrics = RebuildsMetrics(
        builds=record.builds,
        build_seconds=build_counts.build_seconds(record),
        rebuilds=rebuilds,
        causes=build_counts.find_causes(record, observation.steps, prediction.by_range),
        timing=build_counts.timing(record),
    )
    text = _describe_count(metrics, prediction)
    in_whole_log = prediction.shape_log.predicted_rebuilds if prediction.shape_log else None
    if observation.explicit and any(record.builds[1:]):
        text += ": the explicit profiles did not take effect"
        verdict = Verdict("fail", text, "invariant", "unknown")
    elif budget is not None and max(rebuilds, in_whole_log or 0) > budget:
        text = "\n".join([f"{text}: over the budget of {budget}", *metrics.cause_lines])
        verdict = Verdict("fail", text, "budget", "model")
    elif budget is not None and (why := _why_budget_is_unproven(observation)):
        verdict = Verdict("inconclusive", f"{text}: {why}")
    else:
        verdict = Verdict("pass", text)
    return metrics.added_to(verdict)


def _judge_without_count(observation: RebuildsObservation) -> Verdict:
    """The verdict on a session whose log has no count of builds, or an unreliable one."""
    record = observation.record
    metrics = RebuildsMetrics(builds=None, build_seconds=None, rebuilds=None)
    if record.builds is not None:
        return metrics.added_to(Verdict("inconclusive", observation.why_count_is_unreliable or ""))
    if record.fell_back:
        return metrics.added_to(Verdict("pass"))  # `judge` makes this a fallback
    stalls = []
    for step, (run, steady) in enumerate(
        zip(record.runs, record.steady_seconds or (), strict=True)
    ):
        is_slow = run.seconds > build_counts.STALL_RATIO * steady
        if is_slow and run.seconds - steady > _SHORTEST_STALL_SECONDS:
            stalls.append(SuspectedStall(step=step, seconds=run.seconds, steady_seconds=steady))
    metrics.suspected_stalls = stalls
    runs = ", ".join(f"run {stall.step} ({stall.seconds:.2g} s)" for stall in stalls)
    text = f"suspected builds in {runs}" if stalls else "no run stalled"
    return metrics.added_to(Verdict("inconclusive", f"{NO_EVIDENCE}; {text}"))


def _describe_count(metrics: RebuildsMetrics, prediction: BuildPrediction) -> str:
    text = f"builds {format_builds(metrics.builds)}, {metrics.rebuilds} after the first"
    if metrics.build_seconds is not None:
        text += f", {sum(metrics.build_seconds):.3g} s in all"
    if prediction.builds == metrics.builds:
        text += ", as predicted"
    elif prediction.builds:
        text += f", but {format_builds(prediction.builds)} predicted"
    if (log := prediction.shape_log) and log.rows > len(log.lines):
        text += f"; that is in {len(log.lines)} of the log's {log.rows:,} rows"
        if log.predicted_rebuilds is not None:
            text += f", with {log.predicted_rebuilds:,} predicted for all"
    return text


def _why_budget_is_unproven(observation: RebuildsObservation) -> str | None:
    """Why runs that kept the budget don't show that the user's real shapes would keep it."""
    log = observation.prediction.shape_log
    unproven = "so the budget is not known to be kept"
    if not observation.explicit and observation.has_one_stored_shape:
        return f"the data sets have one shape, {unproven}; give --dim"
    if log and log.lacking_dims:
        return f"the log has no sizes for {', '.join(log.lacking_dims)}, {unproven}"
    if log and log.predicted_rebuilds is None and log.rows > len(observation.steps):
        return f"the other rows' builds can't be predicted, {unproven}"
    return None


def _fail_for_ignored_options(verdict: Verdict, evidence_by_option: dict[str, str]) -> Verdict:
    """Makes the verdict a failure, since the builds say nothing about an ignored option."""
    options_by_evidence: dict[str, list[str]] = {}
    for option, evidence in evidence_by_option.items():
        options_by_evidence.setdefault(evidence, []).append(option)
    clauses = [verdict.message] if verdict.message else []
    for evidence, options in options_by_evidence.items():
        clauses.append(f"the provider ignored {', '.join(options)}: {evidence}")
    if verdict.status == "fail":
        return replace(verdict, message="; ".join(clauses))
    return Verdict("fail", "; ".join(clauses), "invariant", "provider", verdict.metrics)


def _judge_answers(verdict: Verdict, before: Verdict, overall: Verdict) -> Verdict:
    """Combines the verdict with the parity of the runs before the first rebuild, and of all."""
    if overall.status != "fail":
        return verdict
    if before.status != "fail":
        text = f"wrong after a rebuild: {overall.message}\n{verdict.message}"
        return replace(overall, message=text, metrics=overall.metrics | verdict.metrics)
    if verdict.status == "fail":
        return verdict
    text = f"{verdict.message}, but the answers are wrong even before a rebuild: {before.message}"
    return Verdict("inconclusive", text, metrics=verdict.metrics)


def why_profiles_had_no_effect(
    given: Profiles, model: Model, steps: Sequence[Step], record: SessionRecord
) -> str | None:
    """A message, if engines were built for other ranges than the user's, or ran outside them."""
    engine_inputs = taken_in(record)
    for name, axes in engine_inputs.items():
        if name not in given.ranges:
            continue
        for axis, stored in axes.items():
            asked = [
                tuple(shape[axis] for shape in profile)
                for profile in given.ranges[name]
                if axis < len(profile.min)
            ]
            if asked != list(stored):
                return f"axis {axis} of {name!r} was built for {list(stored)}, not for {asked}"
    for index, step in enumerate(steps):
        outside = profile_fit.outside(given, model, step)
        if texts := [text for name, text in outside.items() if name in engine_inputs]:
            return f"in run {index} {'; '.join(texts)}, yet it ran"
    return None


def _cautions(given: Profiles, model: Model, record: SessionRecord) -> list[str]:
    """Warnings about profiles of the user's that work, but at a needless cost."""
    engine_inputs = taken_in(record)
    fixed_inputs = {spec.name for spec in model.inputs if not spec.is_dynamic}
    cautions = [
        f"{given.origin}: no engine takes {name!r}, and such a name makes the provider rebuild in "
        "every process, even with a cache"
        for name in given.ranges
        if engine_inputs and name not in engine_inputs and name not in fixed_inputs
    ]
    if given.count > 1:
        cautions.append(
            f"{given.origin}: {given.count} profiles are built, but ONNX Runtime only ever selects "
            "the first"
        )
    return cautions
