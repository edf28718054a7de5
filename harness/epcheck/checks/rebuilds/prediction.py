"""Predicts a session's engine builds, and works out the profile that would avoid the rebuilds.

The prediction applies the provider's rule to the sizes of the engines' inputs. In a graph that is
split among providers, some of those are intermediate (*inner*) tensors, whose sizes are measured on
the CPU. If the steps are a sample of a shape log, the prediction is extended to its other rows.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from epcheck.checks.rebuilds import build_counts, build_rules
from epcheck.checks.rebuilds.judge import BuildPrediction
from epcheck.checks.rebuilds.metrics import ShapeLogSummary
from epcheck.errors import InputError
from epcheck.execution import profiles
from epcheck.execution.shape_probe import Seen, ShapeProbe, has_all, operators_before
from epcheck.execution.size_limits import Limit, feeds_at_limits, find_limits
from epcheck.inputs import profile_fit
from epcheck.inputs.decoder_sizes import plan_steps
from epcheck.inputs.generate import MAX_BYTES
from epcheck.inputs.logged_shapes import LoggedShapes
from epcheck.model.profile_syntax import Ranges
from epcheck.model.types import Model, Step
from epcheck.providers.migraphx import MIGraphX
from epcheck.providers.tensorrt import TENSORRT, can_be_named_in_profile
from epcheck.records.observations import SessionRecord

_CONTROL_FLOW = {"If", "Loop", "Scan"}
# How many rows of a long log are measured: without running anything, and on the CPU.
_MAX_ROWS, _MAX_ROWS_ON_CPU, _EXTRA_ROWS_ON_CPU = 5000, 256, 128


class BuildPredictor:
    """Predicts the builds of one session.

    From its record, this takes only how the graph was split and which tensors each engine takes.
    """

    def __init__(
        self,
        model: Model,
        steps: Sequence[Step],
        record: SessionRecord,
        explicit: bool,
        probe: ShapeProbe,
        log: LoggedShapes | None,
    ) -> None:
        self._model, self._steps, self._record = model, steps, record
        self._explicit, self._probe, self._log = explicit, probe, log
        self._engine_inputs = profiles.taken_in(record)
        self._dynamic_engines = [
            {name: list(axes) for name, axes in stored.items()}
            for stored in record.stored_profiles.values()
            if stored
        ]
        nodes = record.placement.nodes if record.placement else {}
        self._engine_count = nodes.get(record.provider, 0)
        self._is_one_engine = nodes == {record.provider: 1}
        # An engine inside a subgraph may run many times in a step, or not at all.
        self._splits_control_flow = not (self._is_one_engine or _CONTROL_FLOW.isdisjoint(model.ops))
        self._has_inner_inputs = not self._engine_inputs.keys() <= {s.name for s in model.inputs}

    def prediction(self) -> BuildPrediction:
        """The builds of the steps that ran, and the rebuilds of the whole shape log."""
        summary = self._summarize(self._log) if self._log else None
        return BuildPrediction(self.builds, self._record.provider == TENSORRT, summary)

    @cached_property
    def builds(self) -> list[int] | None:
        """The builds at creation and in each run. None where the rule or a size isn't known."""
        provider = self._record.provider
        count = len(self._steps)
        is_dynamic = any(spec.is_dynamic for spec in self._model.inputs)
        if provider == MIGraphX.name and self._is_one_engine:
            if is_dynamic:
                return [0, *build_rules.migraphx_builds(self._input_shapes)]
            return [1] + [0] * count
        if provider != TENSORRT or self._explicit:
            return None
        if not self._engine_count or self._splits_control_flow:
            return None
        lacks_profile_file = is_dynamic and self._is_one_engine and not self._dynamic_engines
        if lacks_profile_file or not self._steps_are_measured:
            return None
        static_engines = self._engine_count - len(self._dynamic_engines)
        return [static_engines, *build_rules.by_ranges(self._dynamic_engines, self._sizes, count)]

    @cached_property
    def ops(self) -> tuple[str, ...]:
        """The operators on which the sizes of the engines' inputs may depend."""
        if not self._engine_inputs or self._splits_control_flow:
            return self._model.ops
        if not self._has_inner_inputs:
            return ()
        if not self._explicit and not self._engine_inputs.keys() <= self._sizes.keys():
            return self._model.ops
        return tuple(sorted(operators_before(self._model, self._engine_inputs)))

    @cached_property
    def advised_ranges(self) -> Ranges:
        """The profile under which every engine is built once. Empty if none can be written."""
        if self._explicit or self.unnameable_tensors:
            return {}
        in_log = self._sizes_in_log or {}
        sizes = {name: by_step + in_log.get(name, []) for name, by_step in self._sizes.items()}
        measured = profiles.covering(sizes, self._steps)
        if self.model_limits:
            measured = profiles.widened(measured, self._sizes_at_limits)
        return measured | {
            name: profiles.as_stored(axes)
            for name, axes in self._engine_inputs.items()
            if name not in measured
        }

    @property
    def guessed_dims(self) -> list[str]:
        """The dimensions whose range comes neither from the user nor from the model's limits."""
        guessed = dict.fromkeys(dim for step in self._steps for dim in step.guessed)
        return [dim for dim in guessed if dim not in self.model_limits]

    @property
    def max_tokens(self) -> int | None:
        """The length of a decoder's position table, if it is known."""
        return self._model.decoder.max_tokens if self._model.decoder else None

    @property
    def model_limits(self) -> dict[str, Limit]:
        """The limits of the model that the advised profile reaches."""
        return self._limits if has_all(self._sizes_at_limits, self._engine_inputs, 2) else {}

    @cached_property
    def _limits(self) -> dict[str, Limit]:
        return find_limits(self._model, self._steps, self._probe) if self._engine_inputs else {}

    @cached_property
    def _sizes_at_limits(self) -> Seen:
        """The sizes of the engines' inputs at the smallest and the largest shapes of the model."""
        if not self._limits:
            return {}
        feeds = feeds_at_limits(self._model, self._steps, self._limits)
        return self._probe.taken(self._model, feeds, self._engine_inputs)

    @property
    def sizes_depend_on_data(self) -> bool:
        """True if an inner tensor's size depends on more than the shapes of the model's inputs."""
        if not self._has_inner_inputs:
            return False
        if build_counts.first_value_dependent_op(self.ops):
            return True
        # There are more distinct pairs than shapes if the same shapes gave two different sizes.
        shapes = self._input_shapes
        return any(
            len(set(zip(shapes, by_step, strict=False))) > len(set(shapes))
            for by_step in self._sizes.values()
        )

    @property
    def may_miss_log_rows(self) -> bool:
        """True if a row of the log that didn't run may be beyond an inner tensor's range."""
        return self._has_inner_inputs and self._log_is_sampled and self._sizes_in_log is None

    @property
    def unmeasured_tensors(self) -> list[str]:
        """The engines' inputs whose advised range is only the one that the provider stored."""
        count = len(self._steps)
        return [name for name in self._engine_inputs if len(self._sizes.get(name, ())) < count]

    @property
    def unnameable_tensors(self) -> list[str]:
        """The engines' inputs whose names the syntax of a profile can't hold."""
        return [name for name in self._engine_inputs if not can_be_named_in_profile(name)]

    @property
    def uncacheable_engines(self) -> int:
        """The number of engines that take only some of the advised profile's tensors."""
        return sum(len(engine) < len(self._engine_inputs) for engine in self._dynamic_engines)

    @property
    def _input_shapes(self) -> list[tuple[object, ...]]:
        """For each step, the shapes of all the model's inputs."""
        feeds = (step.feeds.values() for step in self._steps)
        return [tuple(getattr(value, "shape", None) for value in values) for values in feeds]

    @cached_property
    def _sizes(self) -> Seen:
        """The sizes of the engines' inputs at each step, and perhaps at the ranges' corners."""
        feeds = [step.feeds for step in self._steps]
        if self._has_inner_inputs:
            feeds = profiles.with_corners(self._model, self._steps)
        return self._probe.taken(self._model, feeds, self._engine_inputs)

    @property
    def _steps_are_measured(self) -> bool:
        return has_all(self._sizes, self._engine_inputs, len(self._steps))

    @property
    def _log_is_sampled(self) -> bool:
        return self._log is not None and len(self._log.replayed) != len(self._log.lines)

    def _summarize(self, log: LoggedShapes) -> ShapeLogSummary:
        # A log has the shapes of shape tensors, but an engine is built for their values.
        shape_tensors = [
            f"the values of {spec.name}"
            for spec in self._model.inputs
            if not spec.is_dynamic and spec.name in self._engine_inputs
        ]
        return ShapeLogSummary(
            file=str(log.path),
            rows=len(log.lines),
            lines=[log.lines[row] for row in log.replayed],
            ignored_columns=list(log.ignored),
            predicted_rebuilds=self._rebuilds_in(log),
            lacking_dims=log.lacking + shape_tensors,
        )

    def _rebuilds_in(self, log: LoggedShapes) -> int | None:
        """The rebuilds that all the log's rows would cause. None if that can't be predicted."""
        record = self._record
        if self._explicit:
            # The steps hold each dimension's least and most, but perhaps not an inner tensor's.
            is_uncertain = self._log_is_sampled and self._has_inner_inputs
            return None if is_uncertain and not self._profile_covers_log else 0
        if self.builds is None:
            # With no rule, repeats are predictable only if every shape ran and none rebuilt.
            rebuilt = build_counts.count_rebuilds(record)
            if rebuilt or build_counts.first_value_dependent_op(self.ops):
                return None
            return 0 if record.builds and log.replays_every_shape else None
        if self.builds != record.builds:
            return None
        if record.provider != TENSORRT:
            return sum(build_rules.migraphx_builds(log.sizes.tolist())[1:])
        if (sizes := self._sizes_in_log) is None:
            return None
        rows = min(map(len, sizes.values()), default=0)
        return sum(build_rules.by_ranges(self._dynamic_engines, sizes, rows)[1:])

    @property
    def _profile_covers_log(self) -> bool:
        """True if the engines' first profile holds their inputs at every row of the log."""
        if self._sizes_in_log is None:
            return False
        for name, axes in self._engine_inputs.items():
            for axis, stored_profiles in axes.items():
                low, _, high = stored_profiles[0]
                if not all(low <= sizes[axis] <= high for sizes in self._sizes_in_log[name]):
                    return False
        return True

    @cached_property
    def _sizes_in_log(self) -> Seen | None:
        """The sizes of the engines' inputs at each row of the log that can widen a range."""
        if self._log is None or not self._steps_are_measured:
            return None
        if self._log_is_sampled and self.sizes_depend_on_data:
            return None
        if self._log.replays_every_shape:
            return {name: by_step[: len(self._steps)] for name, by_step in self._sizes.items()}
        return self._measure_long_log(self._log)

    def _measure_long_log(self, log: LoggedShapes) -> Seen | None:
        """Measures the rows that can widen a range, in order. None if not all can be measured."""
        first_feeds = self._steps[0].feeds
        needs_cpu = not self._engine_inputs.keys() <= first_feeds.keys()
        rows = log.frontier(_MAX_ROWS_ON_CPU if needs_cpu else _MAX_ROWS)
        if rows is None:
            return None
        if needs_cpu:
            # A difference or a remainder of dimensions has its extremes at other rows.
            rows = sorted({*rows, *log.distinct[:_EXTRA_ROWS_ON_CPU]})
        try:
            planned = plan_steps(log.model, log.dims(rows), {}, "the shape log")
        except InputError:
            return None
        by_row = [row.shapes for row in planned]
        # These arrays have the right shapes, and take no memory.
        feeds = [
            {
                name: np.broadcast_to(np.zeros((), value.dtype), shapes[name])
                if isinstance(value, np.ndarray) and value.shape != shapes[name]
                else value
                for name, value in first_feeds.items()
            }
            for shapes in by_row
        ]
        if needs_cpu:
            values = (value for row_feeds in feeds for value in row_feeds.values())
            if sum(getattr(value, "nbytes", 0) for value in values) > MAX_BYTES:
                return None
            feeds = [profile_fit.resized(first_feeds, shapes) for shapes in by_row]
        sizes = self._probe.taken(log.model, feeds, self._engine_inputs)
        if not has_all(sizes, self._engine_inputs, len(rows)):
            return None
        skips_rows = needs_cpu and len(rows) < len(log.distinct)
        return None if skips_rows and not _grow_with_dims(sizes, log, rows) else sizes


def _grow_with_dims(measured: Seen, log: LoggedShapes, rows: Sequence[int]) -> bool:
    """True if no size fell from one row to another whose dimensions are all at least as large."""
    dims, sizes = log.sizes[list(rows)], np.hstack(list(measured.values()))
    for row_dims, row_sizes in zip(dims, sizes, strict=True):
        larger_rows = (dims >= row_dims).all(axis=1)
        if not (sizes[larger_rows] >= row_sizes).all():
            return False
    return True
