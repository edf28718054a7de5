"""Decides how a model is tried on a target, so that the checks share one session's work."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

from epcheck.corpus.model import Model, Step
from epcheck.corpus.profile_syntax import Ranges, as_options
from epcheck.providers import tensorrt
from epcheck.records.messages import Options
from epcheck.records.observations import CANNOT_PROFILE, Trial, Trouble
from epcheck.records.targets import TargetSpec
from epcheck.trials import profiles
from epcheck.trials.attempts import AS_SHIPPED, Attempts, Depth, Optimizer
from epcheck.trials.engine_cache import EngineCache
from epcheck.trials.measuring import Ruler
from epcheck.trials.station import Limits, Script, Station

_REMEMBERED, _REMEMBERED_BYTES = 16, 64 << 20


@dataclass(frozen=True)
class Visit:
    """One session in a worker."""

    model: Model
    steps: Sequence[Step]
    depth: Depth

    @cached_property
    def bytes_held(self) -> int:
        feeds = (value for step in self.steps for value in step.feeds.values())
        return sum(getattr(value, "nbytes", 0) for value in feeds)


@dataclass
class Shared:
    """The trial of the case in hand, which all its checks judge."""

    model: Model
    steps: Sequence[Step]
    trial: Trial
    earlier: tuple[Visit, ...]
    reported_by: str | None = None
    """The check that has reported its trouble, which is one failure, not three."""
    anchored: bool = False
    """It ran on a device that earlier cases had used, so a failure must be confirmed alone."""
    failed_anchored: bool = False
    """It did, and `trial` is the one alone."""
    unlogged: bool = False
    """Then it serves only parity."""


class DerivedTrial:
    """The latest trial under a derived profile, which two targets may both want.

    `tensorrt` verifies its advice with the very build that `tensorrt-profiles` is judged by.
    """

    def __init__(self) -> None:
        self._kept: tuple[TargetSpec, Shared] | None = None

    def keep(self, spec: TargetSpec, shared: Shared) -> None:
        if shared.trial.derived_options and not shared.trial.trouble and _serves(shared, "builds"):
            self._kept = _nameless(spec), shared

    def find(self, spec: TargetSpec, model: Model, steps: Sequence[Step]) -> Shared | None:
        if self._kept is None or self._kept[0] != _nameless(spec):
            return None
        shared = self._kept[1]
        return replace(shared) if shared.model is model and shared.steps is steps else None


class Observer:
    def __init__(
        self,
        station: Station,
        cpu: Station,
        cache: EngineCache,
        limits: Limits,
        derived: DerivedTrial | None = None,
    ) -> None:
        self._derived = derived or DerivedTrial()
        self._station, self._cpu, self._cache, self._limits = station, cpu, cache, limits
        self._attempts = Attempts(station, cache, limits)
        self._last: Shared | None = None
        self._visits: list[Visit] = []
        self._visited: object = None
        self.earlier: tuple[Visit, ...] = ()
        """The last few sessions that the process had seen before the latest one."""

    def on(self, station: Station, limits: Limits) -> "Observer":
        """One for another worker, with the same engines."""
        return Observer(station, self._cpu, self._cache, limits)

    def start_afresh(self) -> None:
        """Ends the worker, and forgets what was seen in it."""
        self._station.close()
        self._last = None

    def expect(self, model: Model, steps: Sequence[Step]) -> None:
        """Its outputs are wanted after those of what was expected before."""
        if not self._station.spec.explicit_profiles:
            self._attempts.expect(model, steps, model.fixed)

    def share(
        self, model: Model, steps: Sequence[Step], depth: Depth, for_parity: bool = False
    ) -> Shared:
        """The last trial if it saw all that is needed, else a new one."""
        last = self._last
        same = last and last.model is model and last.steps is steps
        if last and same and _serves(last, depth) and (for_parity or not last.unlogged):
            return last
        spec = self._station.spec
        derives = spec.explicit_profiles and not profiles.given_to(spec, model)
        last = self._derived.find(spec, model, steps) if derives else None
        if last is None:
            in_bulk, station = for_parity and model.fixed, self._station
            trial = self.observe(model, steps, depth, in_bulk=in_bulk)
            station.resume()
            last = Shared(model, steps, trial, self.earlier)
            last.anchored = in_bulk and station.keeps_device_open
            last.unlogged = in_bulk and station.needs_no_log and not trial.trouble
            if derives:
                self._derived.keep(spec, last)
        self._last = last
        return last

    def with_options(self, model: Model, steps: Sequence[Step], options: Options) -> Trial:
        """From cold, under a profile that was derived for these steps."""
        spec = self._station.spec
        found = self._derived.find(spec, model, steps)
        if found and _entries(found.trial.derived_options) == _entries(options):
            return found.trial
        started = time.monotonic()
        trial = self._attempts.make(model, steps, "builds", AS_SHIPPED, options)
        trial = trial.but(seconds=time.monotonic() - started)
        self._derived.keep(spec, Shared(model, steps, trial, ()))
        return trial

    def observe(
        self,
        model: Model,
        steps: Sequence[Step],
        depth: Depth,
        optimizer: Optimizer = AS_SHIPPED,
        script: Script | None = None,
        in_bulk: bool = False,
    ) -> Trial:
        started = time.monotonic()
        make = partial(self._attempts.make, optimizer=optimizer, script=script, in_bulk=in_bulk)
        trial = self._profiled(model, steps, depth, partial(make, model, steps))
        self._remember(Visit(model, steps, depth))
        return trial.but(seconds=time.monotonic() - started)

    def _remember(self, visit: Visit) -> None:
        process = self._station.worker.startup  # each process has its own
        self.earlier = tuple(self._visits) if process is self._visited else ()
        self._visited, self._visits = process, [*self.earlier, visit][-_REMEMBERED:]
        while sum([each.bytes_held for each in self._visits[:-1]]) > _REMEMBERED_BYTES:
            del self._visits[0]

    def _profiled(
        self, model: Model, steps: Sequence[Step], depth: Depth, attempt: partial[Trial]
    ) -> Trial:
        spec = self._station.spec
        given = profiles.given_to(spec, model)
        if not spec.explicit_profiles or (given and given.verbatim):
            return attempt(depth, extra={})
        own = given.ranges if given else profiles.covering(profiles.of_inputs(model, steps), steps)
        unnameable = [name for name in own if not tensorrt.can_be_named_in_profile(name)]
        if unnameable:
            return self._cannot_profile(f"the provider cuts the name {unnameable[0]!r} short")
        # Without a profile, creating a session builds no dynamic engine, and shows any cut.
        trial = attempt("load", extra={}, script=None) if own and not _has_profile(spec) else None
        if trial is None or not _is_split(trial):
            trial = attempt(depth, extra=as_options(own))
            if not (_lacking(trial) or (not own and any((trial.builds or [])[1:]))):
                return _narrowed(trial, own)
        # Each engine of a split graph needs its own inputs profiled, shape tensors too.
        ranges = {**profiles.of_everything(model, steps, Ruler(self._cpu, self._limits)), **own}
        trial = attempt(depth, extra=as_options(ranges))
        if lacking := _lacking(trial):
            return self._cannot_profile(f"none can be derived for the tensor {lacking[0]!r}")
        return _narrowed(trial, ranges)

    def _cannot_profile(self, why: str) -> Trial:
        trouble = Trouble("error", "load", f"{CANNOT_PROFILE}: {why}")
        return Trial(self._station.provider_name, self._station.spec.dry, trouble=trouble)


def _serves(shared: Shared, depth: Depth) -> bool:
    trial = shared.trial
    if depth == "load" or trial.trouble:
        return True
    if len(trial.runs) < len(shared.steps):
        return False
    counted = trial.cold and (trial.builds is not None or trial.steady_seconds is not None)
    return depth == "run" or trial.fell_back or counted


def _nameless(spec: TargetSpec) -> TargetSpec:
    return replace(spec, name="", explicit_profiles=False, configured=False)


def _entries(options: Options) -> dict[str, set[str]]:
    return {key: set(text.split(",")) for key, text in options.items()}


def _has_profile(spec: TargetSpec) -> bool:
    return not spec.options.keys().isdisjoint(tensorrt.PROFILE_OPTIONS)


def _is_split(trial: Trial) -> bool:
    nodes = trial.placement.nodes if trial.placement else {}
    return trial.provider in nodes and sum(nodes.values()) > 1


def _narrowed(trial: Trial, ranges: Ranges) -> Trial:
    """Only the names that its engines took are worth passing on."""
    taken = profiles.taken_in(trial)
    if not taken or (trial.trouble and trial.trouble.phase == "load"):
        return trial
    kept = {name: ranges[name] for name in ranges if name in taken}
    return trial.but(derived_options=as_options(kept))


def _lacking(trial: Trial) -> list[str]:
    return tensorrt.tensors_lacking_profiles(trial.trouble.message) if trial.trouble else []
