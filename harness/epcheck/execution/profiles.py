"""Derives explicit TensorRT optimization profiles from the steps that a session will run.

A profile gives a minimum, an optimum and a maximum shape for each dynamic input of an engine. If
the graph is split between providers, the engines' inputs include inner tensors of the model.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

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
    """The user's own profiles for this target: the model's, or those in the target's options."""
    if spec.explicit_profiles and model.profiles:
        return model.profiles
    return of_options(spec.options, f"the options of {spec.name}")


def taken_in(record: SessionRecord) -> StoredProfile:
    """The tensors for which a session's engines need a profile, with the axes that vary."""
    engines = record.stored_profiles.values()
    return {name: axes for engine in engines for name, axes in engine.items()}


def of_inputs(model: Model, steps: Sequence[Step]) -> Seen:
    """The shape at each step of each input that has a dynamic dimension."""
    shapes = {}
    for spec in model.inputs:
        values: list[Any] = [step.feeds.get(spec.name) for step in steps]
        if spec.is_dynamic and all(isinstance(value, np.ndarray) for value in values):
            shapes[spec.name] = [value.shape for value in values]
    return shapes


def with_corners(model: Model, steps: Sequence[Step]) -> list[Feeds]:
    """The steps' feeds, then feeds with all inputs at their smallest and at their largest.

    The inputs' ranges admit those two corners, so an inner tensor's range has to as well.
    """
    shapes, feeds = of_inputs(model, steps), [step.feeds for step in steps]
    by_step = [{name: shapes[name][index] for name in shapes} for index in range(len(steps))]
    for pick in min, max:
        corner = {name: _per_axis(pick, sizes) for name, sizes in shapes.items()}
        if corner not in by_step:
            feeds.append(profile_fit.resized(feeds[0], corner))
    return feeds


def covering(shapes: Seen, steps: Sequence[Step]) -> dict[str, tuple[Range, ...]]:
    """The narrowest ranges that cover the steps, for the tensors measured at every step.

    The optimum is the shape of a shape log's commonest row, or else the largest shape.
    """
    commonest = next((index for index, step in enumerate(steps) if step.commonest), None)
    return {
        name: (_range_around(sizes, None if commonest is None else sizes[commonest]),)
        for name, sizes in shapes.items()
        if len(sizes) >= len(steps)
    }


def widened(ranges: Ranges, shapes: Seen) -> dict[str, tuple[Range, ...]]:
    """The ranges of one profile, widened to hold `shapes` too. Each optimum stays."""
    return {
        name: (_range_around([each.min, each.max, *shapes.get(name, ())], each.opt),)
        for name, (each,) in ranges.items()
    }


def _ranges_of_all_tensors(model: Model, steps: Sequence[Step], shape_probe: ShapeProbe) -> Ranges:
    """Measures ranges for every tensor that an engine of a split graph might take."""
    given = model.profiles
    if given is None:
        return covering(shape_probe.all_tensors(model, with_corners(model, steps)), steps)
    measured = []
    for index in range(given.count):
        bounds = "opt", "min", "max"
        points = [profile_fit.at(given, model, steps[0], index, bound) for bound in bounds]
        if index == 0:
            points += [step for step in steps if not profile_fit.outside(given, model, step)]
        measured.append(shape_probe.all_tensors(model, [point.feeds for point in points]))
    return {
        name: tuple(_range_around(shapes[name], shapes[name][0]) for shapes in measured)
        for name in measured[0]
        if all(len(shapes.get(name, ())) >= 3 for shapes in measured)
    }


def as_stored(axes: Bounds) -> tuple[Range, ...]:
    """The range in an engine's stored profile, for a tensor that can't be measured.

    The other axes get a size of 1, since the provider reads only the axes that vary.
    """
    bounds = [axes[axis][0] if axis in axes else (1, 1, 1) for axis in range(max(axes) + 1)]
    return (Range(*zip(*bounds, strict=True)),)


def _range_around(sizes: Sequence[Sizes], opt: Sizes | None) -> Range:
    """The narrowest range that holds `sizes`. Its optimum is `opt`, or else its maximum."""
    high = _per_axis(max, sizes)
    return Range(_per_axis(min, sizes), opt or high, high)


def _per_axis(pick: Callable[[Iterable[int]], int], sizes: Sequence[Sizes]) -> Sizes:
    return tuple(map(pick, zip(*sizes, strict=False)))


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
        # An engine with an implicit profile is built in a run, or comes from the cache.
        is_implicit = not inputs and (any((record.builds or [])[1:]) or taken_in(record))
        if not (_tensors_without_range(record) or is_implicit):
            return _with_used_ranges(record, inputs)
    # Each engine of a split graph needs ranges for its own inputs, shape tensors included.
    ranges = {**_ranges_of_all_tensors(model, steps, probe), **inputs}
    record = run(depth, as_options(ranges))
    if missing := _tensors_without_range(record):
        return _refusal(worker, f"none can be derived for the tensor {missing[0]!r}")
    return _with_used_ranges(record, ranges)


def _refusal(worker: TargetWorker, why: str) -> SessionRecord:
    """The record of a model for which no explicit profile can be given."""
    failure = WorkerFailure(
        "error", "load", f"no explicit profile can be given: {why}", exception=CANNOT_PROFILE
    )
    return SessionRecord(worker.provider_name, worker.spec.dry, failure=failure)


def _is_split(record: SessionRecord) -> bool:
    """True if the provider took part of the graph, and the session has more than one node."""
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
