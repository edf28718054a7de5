"""Reads a session's engine builds from its record: their number, their times and their causes.

A *stage* is the session's creation or one run. A *rebuild* is any build after an engine's first.
The counts come from the provider's log, so they are checked against other evidence.
"""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from epcheck.checks.rebuilds.metrics import BuildTiming, RebuildCause
from epcheck.model.types import Step
from epcheck.records.observations import CallRecord, SessionRecord

STALL_RATIO = 3.0
"""A run that takes this many times as long as its repeat may have built an engine."""

_VALUE_DEPENDENT_OPS = ("NonZero", "NonMaxSuppression", "Unique", "Compress", "If", "Loop")
_MAX_SHAPE_TENSOR_LENGTH = 8
"""A longer integer input is taken to be data, and not a shape."""


def rebuilds_by_stage(record: SessionRecord) -> list[int]:
    """The number of rebuilds at creation, and then in each run."""
    counts = []
    built_engines = set()
    had_unnamed_build = False
    for index, stage in enumerate(record.stages):
        builds = stage.builds or ()
        count = 0
        for build in builds:
            if build.engine:
                is_rebuild = build.engine in built_engines
                built_engines.add(build.engine)
            elif build.key:  # a shader counts as a rebuild if it is built after the first run
                is_rebuild = index > 1
            else:  # with no names, only the first stage that builds has first builds
                is_rebuild = had_unnamed_build
            if is_rebuild:
                count += 1
        counts.append(count)
        if any(build.engine is None for build in builds):
            had_unnamed_build = True
    return counts


def count_rebuilds(record: SessionRecord) -> int:
    """The number of rebuilds in the whole session."""
    return sum(rebuilds_by_stage(record))


def format_builds(builds: Sequence[int] | None) -> str:
    """The builds of each stage as messages show them, such as `[0,1,1]`."""
    return f"[{','.join(map(str, builds or ()))}]"


def build_seconds(record: SessionRecord) -> list[float] | None:
    """The time that each stage spent on builds. None on a dry target."""
    return None if record.dry else [_seconds_building(stage) for stage in record.stages]


def timing(record: SessionRecord) -> BuildTiming | None:
    """How long a user of the session would wait. None on a dry target, or without runs."""
    if record.dry or not record.runs:
        return None
    # Unless the runs were repeated, only a later run with no build shows a steady time.
    later_runs = [None if run.builds else run.seconds for run in record.runs[1:]]
    steady = record.steady_seconds or [None, *later_runs]
    return BuildTiming(
        stalled_seconds=sum(map(_seconds_building, record.runs)),
        worst_step_seconds=max(run.seconds for run in record.runs),
        first_answer_seconds=sum(stage.seconds for stage in record.stages[:2]),
        steady_seconds=list(steady),
    )


def _seconds_building(stage: CallRecord) -> float:
    times = [build.seconds for build in stage.builds or ()]
    # A build whose start wasn't logged took at most the whole stage.
    return stage.seconds if None in times else float(sum(filter(None, times)))


def first_value_dependent_op(ops: Iterable[str]) -> str | None:
    """The first of the operators whose output sizes or control flow depend on tensor values."""
    return next((op for op in ops if op in _VALUE_DEPENDENT_OPS), None)


def why_count_is_unreliable(
    record: SessionRecord, ops: Sequence[str], predicted: list[int] | None = None
) -> str | None:
    """Why the record's count of builds can't be believed, if it can't.

    `ops` are the operators on which the sizes of the engines' inputs may depend.
    """
    if not sum(record.builds or []) and not record.fell_back:
        return "lost evidence: the provider ran the model, yet its log shows no build"
    if why := why_log_is_incomplete(record):
        return why
    if not any(activity.kernel_launches for activity in record.driver):
        return None
    if op := first_value_dependent_op(ops):
        return f"{op}'s result depends on values, which the dry driver's CUDA kernels don't compute"
    if predicted is not None and predicted != record.builds:
        return (
            f"builds {format_builds(record.builds)}, but {format_builds(predicted)} predicted: "
            "a size may depend on the dry driver's CUDA kernels, which compute nothing"
        )
    return None


def why_log_is_incomplete(record: SessionRecord) -> str | None:
    """A message, if other evidence shows builds that differ from the log's.

    Nothing else would reveal a log that has lost only some of its lines about builds.
    """
    builds = record.builds or []
    other_counts: dict[str, list[int | None]] = {
        "the engine cache": [stage.engines_written for stage in record.stages],
        "the dry driver": [activity.builds for activity in record.driver[: len(builds)]],
    }
    for source, counts in other_counts.items():
        if counts and None not in counts and counts != builds:
            return f"lost evidence: the log shows builds {builds}, but {source} shows {counts}"
    for index, stage in enumerate(record.stages):
        if why := stage.contradiction or _unlogged_stall(stage):
            where = f"run {index - 1}" if index else "session creation"
            return f"lost evidence: in {where}, {why}"
    return None


def _unlogged_stall(stage: CallRecord) -> str | None:
    """A message, if a run logged no build but took much longer than its repeat."""
    if stage.suspected_build is None:
        return None
    busy, repeat = stage.suspected_build.busy_seconds, stage.suspected_build.repeat_seconds
    if busy <= STALL_RATIO * repeat:
        return None
    return (
        f"the log shows no build, yet the provider worked for {busy:.2g} s, "
        f"and for only {repeat:.2g} s when the run was repeated"
    )


def find_causes(record: SessionRecord, steps: Sequence[Step], by_range: bool) -> list[RebuildCause]:
    """For each run that rebuilt, the sizes that had changed.

    `by_range` is for a provider that builds only for a size outside the range that it has seen.
    """
    # The kinds of size to look at, with the most readable kind first.
    size_kinds: list[Sequence[Mapping[str, int]]] = [
        [step.dims for step in steps],
        [_axis_sizes(step) for step in steps],
        [_shape_tensor_values(step) for step in steps],
    ]
    causes = []
    for index, count in enumerate(rebuilds_by_stage(record)[1:]):
        if not count:
            continue
        for sizes_by_step in size_kinds:
            changes = _size_changes(sizes_by_step[: index + 1], by_range)
            if changes:
                break
        if changes:
            why = "; ".join(changes.values())
        elif index == 0:
            why = "the first run builds again"
        else:
            why = "no input's size explains it, so an intermediate tensor's size may have changed"
        cause = RebuildCause(step=index, rebuilds=count, dims=list(changes), why=why)
        if steps[index].line:
            cause.line = steps[index].line
        causes.append(cause)
    return causes


def _size_changes(sizes_by_step: Sequence[Mapping[str, int]], by_range: bool) -> dict[str, str]:
    """Describes, by name, each size of the last step that differs from the step before.

    With `by_range`, a size must also be outside the range of all the earlier steps.
    """
    *earlier, last = sizes_by_step
    changes = {}
    for name, size in last.items():
        before = [sizes[name] for sizes in earlier if name in sizes]
        if not before or size == before[-1]:
            continue
        low, high = min(before), max(before)
        if not by_range:
            changes[name] = f"{name}={size}, after {before[-1]}"
        elif not low <= size <= high:
            known = f"{low} to {high}" if low < high else f"only {low}"
            changes[name] = f"{name}={size}, having seen {known}"
    return changes


def _axis_sizes(step: Step) -> dict[str, int]:
    return {
        f"{name}[{axis}]": size
        for name, value in step.feeds.items()
        for axis, size in enumerate(getattr(value, "shape", ()))
    }


def _shape_tensor_values(step: Step) -> dict[str, int]:
    """The values of the small integer inputs, which may be shape tensors."""
    values = {}
    for name, feed in step.feeds.items():
        is_integer = isinstance(feed, np.ndarray) and feed.dtype.kind == "i"
        if is_integer and feed.ndim <= 1 and feed.size <= _MAX_SHAPE_TENSOR_LENGTH:
            for index, size in enumerate(feed.ravel().tolist()):
                values[f"value {index} of {name}"] = size
    return values
