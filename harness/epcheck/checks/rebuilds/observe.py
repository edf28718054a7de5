"""Runs a sequence of shapes from cold, predicts its builds, and tries a profile to avoid them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from epcheck.checks.context import CheckContext, Dims
from epcheck.checks.parity.observe import check_answers
from epcheck.checks.rebuilds import advice
from epcheck.checks.rebuilds.build_counts import count_rebuilds, rebuilds_by_stage
from epcheck.checks.rebuilds.judge import RebuildsObservation
from epcheck.checks.rebuilds.prediction import BuildPredictor
from epcheck.checks.rebuilds.sweep import Sweep
from epcheck.errors import InputError
from epcheck.execution import profiles
from epcheck.execution.executor import CachedRecord
from epcheck.execution.record_builder import Feeds
from epcheck.inputs import profile_fit
from epcheck.model import profile_syntax
from epcheck.model.types import Model, Step
from epcheck.providers import provider_for
from epcheck.providers.stacked import may_build
from epcheck.records.messages import CPU
from epcheck.records.observations import SessionRecord
from epcheck.records.results import Verdict

__tracebackhide__ = True


def observe(
    context: CheckContext,
    model: Model,
    feeds: Sequence[Feeds] = (),
    dims: Dims | None = None,
    budget: int | None = None,
) -> Iterator[RebuildsObservation]:
    """Yields the observation of the shared session, if the provider builds engines."""
    model = context.fit(model)
    budget = context.budget("rebuilds", model, budget)
    if why := _why_nothing_is_counted(context, model):
        context.add(Verdict("not_run", why))
        return
    steps = context.steps(model, feeds, dims, with_stored=False, depth="builds")
    cached = context.shared_session("rebuilds", model, steps, "builds")
    if cached is None:
        return
    record = cached.record
    if record.stack and not _building_member_took_nodes(context, record):
        context.add(Verdict("not_run", "no member that builds engines took a node"))
        return
    predictor = _predictor(context, model, steps, record)
    observation = RebuildsObservation(
        model,
        steps,
        record,
        budget,
        explicit=_has_explicit_profiles(context, model),
        given_profiles=context.given_profiles(model),
        ops=predictor.ops,
        prediction=predictor.prediction(),
        has_one_stored_shape=has_one_stored_shape(model, steps),
    )
    rebuilds = count_rebuilds(record) if record.builds else 0
    if rebuilds and not (context.dry or observation.why_count_is_unreliable):
        observation = _with_answers(context, observation, cached)
    log = observation.prediction.shape_log
    if rebuilds or (record.builds and log and log.predicted_rebuilds):
        observation = _with_cure(context, observation, predictor)
    yield observation


def sweep(
    context: CheckContext,
    model: Model,
    feeds: Sequence[Feeds],
    dims: Dims,
    profile: Sequence[str] | None,
) -> Sweep:
    """Implements `Target.sweep`."""
    if profile is not None:
        if not context.worker.spec.explicit_profiles:
            raise InputError('a test that gives a profile has needs="explicit_profiles"')
        given = profile_syntax.parse(profile, ("min", "opt", "max")) if len(profile) == 3 else None
        if given is None:
            raise InputError("a profile is three strings: the minimum, optimum and maximum")
        profile_fit.check(given, model)
        model = replace(model, profiles=given)
    steps = context.steps(model, feeds, dims, with_stored=False)
    record = context.new_session(model, steps, "builds")
    return Sweep(record, _predictor(context, model, steps, record))


def _why_nothing_is_counted(context: CheckContext, model: Model) -> str | None:
    only_cpu = context.provider == CPU and not context.info.stack
    if only_cpu or (context.dry and "build_evidence" not in context.info.offers):
        return "this provider builds no engines"
    if context.worker.spec.static_shapes and any(spec.is_dynamic for spec in model.inputs):
        return "with static_shapes, each shape is a new session"
    return None


def _building_member_took_nodes(context: CheckContext, record: SessionRecord) -> bool:
    """True if a member of the stack that builds engines took a node.

    Also true for a fallback or an unknown placement, which get verdicts of their own.
    """
    if record.placement is None or record.fell_back:
        return True
    for name, member in zip(record.stack, context.worker.spec.stack, strict=True):
        if name in record.placement.nodes and may_build(provider_for(member)):
            return True
    return False


def has_one_stored_shape(model: Model, steps: Sequence[Step]) -> bool:
    """True if the model is dynamic, but its stored data sets never change the shapes."""
    if model.fixed or steps is not model.stored:
        return False
    shapes = profiles.of_inputs(model, steps).values()
    return bool(shapes) and all(len(set(by_step)) == 1 for by_step in shapes)


def _has_explicit_profiles(context: CheckContext, model: Model) -> bool:
    return context.worker.spec.explicit_profiles or context.given_profiles(model) is not None


def _predictor(
    context: CheckContext, model: Model, steps: Sequence[Step], record: SessionRecord
) -> BuildPredictor:
    explicit = _has_explicit_profiles(context, model)
    logged_shapes = context.run.logged_shapes_of(steps)
    return BuildPredictor(model, steps, record, explicit, context.run.shape_probe, logged_shapes)


def _with_answers(
    context: CheckContext, observation: RebuildsObservation, cached: CachedRecord
) -> RebuildsObservation:
    """Adds the parity of the runs before the first rebuild, and of all the runs."""
    model, steps, record = cached.model, cached.steps, cached.record
    by_run = rebuilds_by_stage(record)[1:]
    first = next((index for index, count in enumerate(by_run) if count), 0)
    before = check_answers(context, model, steps, record, until=first)
    after = check_answers(context, model, steps, record)
    # If parity runs too, it finds the same mismatch, and the blame is sought only there.
    parity_runs = "parity" in (context.settings.checks or ["parity"])
    if after.status == "fail" and before.status != "fail" and not parity_runs:
        context.blame_next_verdict_on(cached, "builds")
    return replace(observation, answers=(before, after))


def _with_cure(
    context: CheckContext, observation: RebuildsObservation, predictor: BuildPredictor
) -> RebuildsObservation:
    """Adds what would avoid the rebuilds: a profile if one can be written, else other advice.

    The profile is tried on the same steps, unless `--verify-advice` is off.
    """
    if not predictor.advised_ranges:
        if observation.explicit:
            return observation
        cure = advice.cure_without_profile(
            context.worker.spec.options, predictor.unnameable_tensors
        )
        return replace(observation, cure=cure)
    model, steps = observation.model, observation.steps
    options = profile_syntax.as_options(predictor.advised_ranges)
    record = parity = None
    if context.settings.verify_advice:
        record = context.executor.observe_with_profile(model, steps, options)
        if not (context.dry or record.failure):
            parity = check_answers(context, model, steps, record)
    assessed = advice.assess_profile(options, predictor, record, parity)
    return replace(observation, cure=advice.CURE_WITH_PROFILE, advice=assessed)
