"""Applies a provider's rule to the steps of a trial, and to the whole log that they came from."""

import functools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from epcheck.checks import build_rules, rebuilds
from epcheck.corpus import profile_fit
from epcheck.corpus.inputs import MAX_BYTES
from epcheck.corpus.model import Model, Step
from epcheck.corpus.profile_syntax import Ranges
from epcheck.corpus.sizes import plan
from epcheck.corpus.traffic import Traffic
from epcheck.errors import InputError
from epcheck.providers.migraphx import MIGraphX
from epcheck.providers.tensorrt import TENSORRT, can_be_named_in_profile
from epcheck.records.observations import Trial
from epcheck.trials import profiles
from epcheck.trials.measuring import Ruler, Seen, operators_before

_CONTROL_FLOW = {"If", "Loop", "Scan"}
_MOST_ROWS, _MOST_ROWS_ON_CPU = 5000, 256


class Forecast:
    """From the trial it takes only how the graph was cut, and which tensors each engine takes."""

    def __init__(
        self, model: Model, steps: Sequence[Step], trial: Trial, explicit: bool, ruler: Ruler
    ) -> None:
        self._model, self._steps, self._trial, self._ruler = model, steps, trial, ruler
        self._explicit = explicit
        self._taken = profiles.taken_in(trial)
        self._engines = [
            {name: list(axes) for name, axes in stored.items()}
            for stored in trial.stored_profiles.values()
            if stored
        ]
        nodes = trial.placement.nodes if trial.placement else {}
        self._parts = nodes.get(trial.provider, 0)
        self.whole = nodes == {trial.provider: 1}
        """One engine runs the whole graph."""
        self._dynamic = any(spec.is_dynamic for spec in model.inputs)

    def outlook(self, traffic: Traffic | None) -> rebuilds.Outlook:
        outlook = rebuilds.Outlook(self.builds, by_range=self._trial.provider == TENSORRT)
        if traffic is None:
            return outlook
        logged = rebuilds.Logged(
            str(traffic.path),
            len(traffic.lines),
            [traffic.lines[row] for row in traffic.replayed],
            list(traffic.ignored),
            self._rebuilds_in(traffic),
        )
        return replace(outlook, logged=logged)

    @functools.cached_property
    def builds(self) -> list[int] | None:
        """At creation and in each run. None where the rule or a size isn't known."""
        provider, count = self._trial.provider, len(self._steps)
        if provider == MIGraphX.name and self.whole:
            shapes = self._input_shapes
            return [0, *build_rules.by_changes(shapes)] if self._dynamic else [1] + [0] * count
        if provider != TENSORRT or self._explicit or not self._parts or self._cuts_control_flow:
            return None
        if (self._dynamic and self.whole and not self._engines) or not self._fits(
            self._seen, count
        ):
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
        measured = profiles.covering(self._seen, self._steps)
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
        return not self.whole and not _CONTROL_FLOW.isdisjoint(self._model.ops)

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
        return self._ruler.taken(self._model, feeds, self._taken)

    def _fits(self, seen: Seen, count: int) -> bool:
        return all(
            len(seen.get(name, ())) >= count and max(axes) < min(map(len, seen[name]))
            for name, axes in self._taken.items()
        )

    def _rebuilds_in(self, traffic: Traffic) -> int | None:
        if self._explicit:
            return 0  # the steps hold each dimension's least and most
        if self.builds is None or self.builds != self._trial.builds:
            return None
        if self._trial.provider != TENSORRT:
            return sum(build_rules.by_changes(traffic.sizes.tolist())[1:])
        if len(traffic.lines) == len(self._steps):
            return sum(self.builds[1:]) - len(self._engines)
        rows = traffic.frontier(_MOST_ROWS if self._takes_only_inputs else _MOST_ROWS_ON_CPU)
        if rows is None or self.follows_data:
            return None
        seen = self._seen_at(traffic, rows)
        if not self._fits(seen, len(rows)):
            return None
        return sum(build_rules.by_ranges(self._engines, seen, len(rows))[1:])

    def _seen_at(self, traffic: Traffic, rows: list[int]) -> Seen:
        first = self._steps[0]
        try:
            planned = plan(traffic.model, traffic.dims(rows), {})
        except InputError:
            return {}
        # Stand-ins that have the shapes, and take no memory.
        hollow = [
            {
                name: np.broadcast_to(np.zeros((), value.dtype), each.shapes[name])
                if isinstance(value, np.ndarray) and value.shape != each.shapes[name]
                else value
                for name, value in first.feeds.items()
            }
            for each in planned
        ]
        if self._takes_only_inputs:
            return self._ruler.taken(self._model, hollow, self._taken)
        if sum(getattr(v, "nbytes", 0) for feeds in hollow for v in feeds.values()) > MAX_BYTES:
            return {}
        feeds = [profile_fit.resized(first.feeds, each.shapes) for each in planned]
        return self._ruler.taken(self._model, feeds, self._taken)
