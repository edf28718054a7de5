"""Explicit TensorRT profiles, derived from the steps that a session will run."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from epcheck.execution.record_builder import Feeds
from epcheck.execution.shape_probe import Seen, ShapeProbe
from epcheck.execution.target_worker import TargetWorker
from epcheck.inputs import profile_fit
from epcheck.model.profile_syntax import Profiles, Range, Ranges, Sizes, as_options, of_options
from epcheck.model.types import Model, Step
from epcheck.providers import tensorrt
from epcheck.records.messages import Options
from epcheck.records.observations import CANNOT_PROFILE, SessionRecord, StoredProfile, WorkerFailure
from epcheck.records.targets import TargetSpec

Bounds = Mapping[int, Sequence[tuple[int, int, int]]]


def given_to(spec: TargetSpec, model: Model) -> Profiles | None:
    """The user's own, where they hold on this target."""
    if spec.explicit_profiles and model.profiles:
        return model.profiles
    return of_options(spec.options, f"the options of {spec.name}")


def taken_in(record: SessionRecord) -> StoredProfile:
    """The tensors for which its engines need a profile, with the axes that vary."""
    engines = record.stored_profiles.values()
    return {name: axes for engine in engines for name, axes in engine.items()}


def of_inputs(model: Model, steps: Sequence[Step]) -> Seen:
    """The inputs with a dynamic dimension."""
    return {
        spec.name: [np.shape(step.feeds[spec.name]) for step in steps]
        for spec in model.inputs
        if spec.is_dynamic and all(isinstance(s.feeds.get(spec.name), np.ndarray) for s in steps)
    }


def with_corners(model: Model, steps: Sequence[Step]) -> list[Feeds]:
    """The steps, then all inputs at their least and at their most.

    The inputs' ranges admit those, so an inner tensor's range has to as well.
    """
    seen, feeds = of_inputs(model, steps), [step.feeds for step in steps]
    for pick in min, max:
        corner = {name: tuple(map(pick, zip(*each, strict=False))) for name, each in seen.items()}
        if not any(all(seen[n][at] == corner[n] for n in seen) for at in range(len(steps))):
            feeds.append(profile_fit.resized(feeds[0], corner))
    return feeds


def covering(seen: Seen, steps: Sequence[Step]) -> dict[str, tuple[Range, ...]]:
    """The narrowest profile, tuned for a log's commonest row, else for the largest shape."""
    usual = next((at for at, step in enumerate(steps) if step.commonest), None)
    return {
        name: (_around(sizes, None if usual is None else sizes[usual]),)
        for name, sizes in seen.items()
        if len(sizes) >= len(steps)
    }


def of_everything(model: Model, steps: Sequence[Step], shape_probe: ShapeProbe) -> Ranges:
    """For whichever tensors the engines of a split graph turn out to take."""
    given = model.profiles
    if given is None:
        return covering(shape_probe.everything(model, with_corners(model, steps)), steps)
    measured = []
    for index in range(given.count):
        points = [profile_fit.at(given, model, steps[0], index, w) for w in ("opt", "min", "max")]
        points += [s for s in steps if index == 0 and not profile_fit.outside(given, model, s)]
        measured.append(shape_probe.everything(model, [point.feeds for point in points]))
    return {
        name: tuple(_around(seen[name], seen[name][0]) for seen in measured)
        for name in measured[0]
        if all(len(seen.get(name, ())) >= 3 for seen in measured)
    }


def as_stored(axes: Bounds) -> tuple[Range, ...]:
    """For a tensor that can't be measured. The provider reads only the axes that vary."""
    bounds = [axes[axis][0] if axis in axes else (1, 1, 1) for axis in range(max(axes) + 1)]
    return (Range(*zip(*bounds, strict=True)),)


def _around(sizes: Sequence[Sizes], opt: Sizes | None) -> Range:
    low, high = (tuple(map(pick, zip(*sizes, strict=False))) for pick in (min, max))
    return Range(low, opt or high, high)


def are_equal(one: Options, other: Options) -> bool:
    """True if two sets of profile options have the same ranges, in whatever order."""
    if one.keys() != other.keys():
        return False
    return all(set(one[key].split(",")) == set(other[key].split(",")) for key in one)


def must_be_added(spec: TargetSpec, model: Model) -> bool:
    """True if the target uses explicit profiles, and its own options don't give them."""
    given = given_to(spec, model)
    return spec.explicit_profiles and not (given and given.verbatim)


def run_with_profile(
    worker: TargetWorker,
    probe: ShapeProbe,
    model: Model,
    steps: Sequence[Step],
    depth: str,
    run: Callable[..., SessionRecord],
) -> SessionRecord:
    """Calls `run(depth, options)` with a profile for every tensor that an engine takes.

    The inputs' ranges are the user's, or cover the steps. Those of inner tensors are measured.
    """
    given = given_to(worker.spec, model)
    inputs = given.ranges if given else covering(of_inputs(model, steps), steps)
    for name in inputs:
        if not tensorrt.can_be_named_in_profile(name):
            return _refusal(worker, f"the provider cuts the name {name!r} short")
    split = False
    if inputs and worker.spec.options.keys().isdisjoint(tensorrt.PROFILE_OPTIONS):
        # Without a profile, creating a session builds no dynamic engine, and shows any split.
        split = _is_split(run("load", {}, script=None))
    if not split:
        record = run(depth, as_options(inputs))
        built_in_a_run = not inputs and any((record.builds or [])[1:])
        if not (_tensors_without_range(record) or built_in_a_run):
            return _with_used_ranges(record, inputs)
    # Each engine of a split graph needs ranges for its own inputs, shape tensors included.
    ranges = {**of_everything(model, steps, probe), **inputs}
    record = run(depth, as_options(ranges))
    if lacking := _tensors_without_range(record):
        return _refusal(worker, f"none can be derived for the tensor {lacking[0]!r}")
    return _with_used_ranges(record, ranges)


def _refusal(worker: TargetWorker, why: str) -> SessionRecord:
    failure = WorkerFailure(
        "error", "load", f"no explicit profile can be given: {why}", exception=CANNOT_PROFILE
    )
    return SessionRecord(worker.provider_name, worker.spec.dry, failure=failure)


def _is_split(record: SessionRecord) -> bool:
    nodes = record.placement.nodes if record.placement else {}
    return record.provider in nodes and sum(nodes.values()) > 1


def _with_used_ranges(record: SessionRecord, ranges: Ranges) -> SessionRecord:
    """Keeps in the record's options only the ranges of the tensors that its engines took."""
    taken = taken_in(record)
    if not taken or (record.failure and record.failure.phase == "load"):
        return record
    used = {name: ranges[name] for name in ranges if name in taken}
    return record.but(derived_options=as_options(used))


def _tensors_without_range(record: SessionRecord) -> list[str]:
    return tensorrt.tensors_lacking_profiles(record.failure.message) if record.failure else []
