"""Applies a provider's rule to the steps of a trial, and to the whole log that they came from."""

import functools
from collections.abc import Sequence
from dataclasses import replace

from epcheck.checks.rebuilds import build_rules, log_sizes
from epcheck.checks.rebuilds import judge as rebuilds
from epcheck.execution import profiles
from epcheck.execution.shape_probe import Seen, ShapeProbe, has_all, operators_before
from epcheck.inputs.logged_shapes import LoggedShapes
from epcheck.model.profile_syntax import Ranges
from epcheck.model.types import Model, Step
from epcheck.providers.migraphx import MIGraphX
from epcheck.providers.tensorrt import TENSORRT, can_be_named_in_profile
from epcheck.records.observations import SessionRecord

_CONTROL_FLOW = {"If", "Loop", "Scan"}


class BuildPredictor:
    """From the trial it takes only how the graph was cut, and which tensors each engine takes."""

    def __init__(
        self,
        model: Model,
        steps: Sequence[Step],
        record: SessionRecord,
        explicit: bool,
        shape_probe: ShapeProbe,
        logged_shapes: LoggedShapes | None,
    ) -> None:
        self._model, self._steps, self._record, self._shape_probe = (
            model,
            steps,
            record,
            shape_probe,
        )
        self._explicit, self._logged_shapes = explicit, logged_shapes
        self._taken = profiles.taken_in(record)
        self._engines = [
            {name: list(axes) for name, axes in stored.items()}
            for stored in record.stored_profiles.values()
            if stored
        ]
        nodes = record.placement.nodes if record.placement else {}
        self._parts = nodes.get(record.provider, 0)
        self._whole = nodes == {record.provider: 1}
        self._dynamic = any(spec.is_dynamic for spec in model.inputs)

    def prediction(self) -> rebuilds.BuildPrediction:
        prediction = rebuilds.BuildPrediction(
            self.builds, by_range=self._record.provider == TENSORRT
        )
        if (logged_shapes := self._logged_shapes) is None:
            return prediction
        # A log has their shapes, but an engine is built for their values.
        fixed = (spec.name for spec in self._model.inputs if not spec.is_dynamic)
        shape_tensors = [f"the values of {name}" for name in fixed if name in self._taken]
        logged = rebuilds.ShapeLogSummary(
            str(logged_shapes.path),
            len(logged_shapes.lines),
            [logged_shapes.lines[row] for row in logged_shapes.replayed],
            list(logged_shapes.ignored),
            self._rebuilds_in(logged_shapes),
            logged_shapes.lacking + shape_tensors,
        )
        return replace(prediction, logged=logged)

    @functools.cached_property
    def builds(self) -> list[int] | None:
        """At creation and in each run. None where the rule or a size isn't known."""
        provider, count = self._record.provider, len(self._steps)
        if provider == MIGraphX.name and self._whole:
            shapes = self._input_shapes
            return [0, *build_rules.by_changes(shapes)] if self._dynamic else [1] + [0] * count
        if provider != TENSORRT or self._explicit or not self._parts or self._cuts_control_flow:
            return None
        if (self._dynamic and self._whole and not self._engines) or not self._measured:
            return None
        fixed = self._parts - len(self._engines)
        return [fixed, *build_rules.by_ranges(self._engines, self._seen, count)]

    @functools.cached_property
    def ops(self) -> tuple[str, ...]:
        """The operators on which the sizes of the engines' inputs may depend."""
        if not self._taken or self._cuts_control_flow:
            return self._model.ops
        if self._takes_only_inputs:
            return ()
        if not self._explicit and not self._taken.keys() <= self._seen.keys():
            return self._model.ops
        return tuple(sorted(operators_before(self._model, self._taken)))

    @functools.cached_property
    def advice(self) -> Ranges:
        """The profile under which every engine is built once, if it can be written."""
        if self._explicit or not all(map(can_be_named_in_profile, self._taken)):
            return {}
        logged = self._in_log or {}
        seen = {name: sizes + logged.get(name, []) for name, sizes in self._seen.items()}
        measured = profiles.covering(seen, self._steps)
        return measured | {
            name: profiles.as_stored(axes)
            for name, axes in self._taken.items()
            if name not in measured
        }

    @property
    def follows_data(self) -> bool:
        """Whether an inner size depends on more than the inputs' shapes."""
        if self._takes_only_inputs:
            return False
        shapes = self._input_shapes
        return bool(rebuilds.steered_by_values(self.ops)) or any(
            len(set(zip(shapes, sizes, strict=False))) > len(set(shapes))
            for sizes in self._seen.values()
        )

    @property
    def misses_rows(self) -> bool:
        """Whether a row of the log that didn't run may be beyond an inner tensor's range."""
        return not (self._all_ran or self._takes_only_inputs) and self._in_log is None

    @property
    def unmeasured(self) -> list[str]:
        """The tensors for which the advice rests on the ranges that the provider stored."""
        return [name for name in self._taken if len(self._seen.get(name, ())) < len(self._steps)]

    @property
    def unnameable(self) -> list[str]:
        return [name for name in self._taken if not can_be_named_in_profile(name)]

    @property
    def uncached(self) -> int:
        """The engines that take only some of the advice's names."""
        return sum(len(engine) < len(self._taken) for engine in self._engines)

    @property
    def _cuts_control_flow(self) -> bool:
        """Then an engine may run many times in a step, or not at all."""
        return not self._whole and not _CONTROL_FLOW.isdisjoint(self._model.ops)

    @property
    def _input_shapes(self) -> list[tuple[object, ...]]:
        feeds = (step.feeds.values() for step in self._steps)
        return [tuple(getattr(value, "shape", None) for value in values) for values in feeds]

    @property
    def _takes_only_inputs(self) -> bool:
        return self._taken.keys() <= {spec.name for spec in self._model.inputs}

    @functools.cached_property
    def _seen(self) -> Seen:
        feeds = [step.feeds for step in self._steps]
        if not self._takes_only_inputs:
            feeds = profiles.with_corners(self._model, self._steps)
        return self._shape_probe.taken(self._model, feeds, self._taken)

    @property
    def _measured(self) -> bool:
        return has_all(self._seen, self._taken, len(self._steps))

    def _rebuilds_in(self, logged_shapes: LoggedShapes) -> int | None:
        if self._explicit:
            # The steps hold each dimension's least and most, but perhaps not an inner tensor's.
            return 0 if self._all_ran or self._takes_only_inputs or self._holds_the_log else None
        if self.builds is None:
            # With no rule, repeats are known only of a provider that no shape made rebuild.
            quiet = not (
                rebuilds.count_rebuilds(self._record) or rebuilds.steered_by_values(self.ops)
            )
            return (
                0 if quiet and self._record.builds and logged_shapes.replays_every_shape else None
            )
        if self.builds != self._record.builds:
            return None
        if self._record.provider != TENSORRT:
            return sum(build_rules.by_changes(logged_shapes.sizes.tolist())[1:])
        if (seen := self._in_log) is None:
            return None
        rows = min(map(len, seen.values()), default=0)
        return sum(build_rules.by_ranges(self._engines, seen, rows)[1:])

    @property
    def _all_ran(self) -> bool:
        return self._logged_shapes is None or len(self._logged_shapes.replayed) == len(
            self._logged_shapes.lines
        )

    @property
    def _holds_the_log(self) -> bool:
        return self._in_log is not None and all(
            low <= sizes[axis] <= high
            for name, axes in self._taken.items()
            for axis, ((low, _, high), *_) in axes.items()
            for sizes in self._in_log[name]
        )

    @functools.cached_property
    def _in_log(self) -> Seen | None:
        """What the engines take, at each row of the log that can widen a range."""
        logged_shapes, count = self._logged_shapes, len(self._steps)
        if logged_shapes is None or not self._measured:
            return None
        if not self._all_ran and self.follows_data:
            return None
        if logged_shapes.replays_every_shape:
            return {name: sizes[:count] for name, sizes in self._seen.items()}
        return log_sizes.measure(logged_shapes, self._steps[0], self._taken, self._shape_probe)
