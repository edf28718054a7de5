"""Decides how a model is tried on a target, so that the checks share one session's work."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from epcheck.corpus.model import Model, Step
from epcheck.providers import tensorrt
from epcheck.records.observations import CANNOT_PROFILE, Trial, Trouble
from epcheck.trials import profiles
from epcheck.trials.attempts import AS_SHIPPED, Attempts, Depth, Optimizer
from epcheck.trials.engine_cache import EngineCache
from epcheck.trials.station import Limits, Station

_REMEMBERED, _REMEMBERED_BYTES = 16, 64 << 20


@dataclass(frozen=True)
class Visit:
    """One session in a worker."""

    model: Model
    steps: Sequence[Step]
    depth: Depth


@dataclass
class Shared:
    """The trial of the case in hand, which all its checks judge."""

    model: Model
    steps: Sequence[Step]
    trial: Trial
    earlier: tuple[Visit, ...]
    reported_by: str | None = None
    """The check that has reported its trouble, which is one failure, not three."""


class Observer:
    def __init__(self, station: Station, cpu: Station, cache: EngineCache, limits: Limits) -> None:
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

    def share(self, model: Model, steps: Sequence[Step], depth: Depth) -> Shared:
        """The last trial if it saw all that is needed, else a new one."""
        last = self._last
        if not (last and last.model is model and last.steps is steps and _serves(last, depth)):
            trial = self.observe(model, steps, depth)
            last = self._last = Shared(model, steps, trial, self.earlier)
        return last

    def observe(
        self, model: Model, steps: Sequence[Step], depth: Depth, optimizer: Optimizer = AS_SHIPPED
    ) -> Trial:
        started = time.monotonic()
        trial = self._profiled(model, steps, depth, optimizer)
        self._remember(Visit(model, steps, depth))
        return replace(trial, seconds=time.monotonic() - started)

    def _remember(self, visit: Visit) -> None:
        process = self._station.worker.startup  # each process has its own
        self.earlier = tuple(self._visits) if process is self._visited else ()
        self._visited, self._visits = process, [*self.earlier, visit][-_REMEMBERED:]
        while sum(map(_bytes_held, self._visits[:-1])) > _REMEMBERED_BYTES:
            del self._visits[0]

    def _profiled(
        self, model: Model, steps: Sequence[Step], depth: Depth, optimizer: Optimizer
    ) -> Trial:
        spec = self._station.spec
        if not spec.explicit_profiles or spec.options.keys() & set(tensorrt.PROFILE_OPTIONS):
            return self._attempts.make(model, steps, depth, optimizer, {})
        seen = profiles.of_inputs(model, steps)
        unnameable = [name for name in seen if not tensorrt.can_be_named_in_profile(name)]
        if unnameable:
            return self._cannot_profile(f"the provider cuts the name {unnameable[0]!r} short")
        trial = self._attempts.make(model, steps, depth, optimizer, tensorrt.profile_options(seen))
        # Each engine of a split graph needs its own inputs profiled, shape tensors too.
        if _lacking(trial) or (not seen and any((trial.builds or [])[1:])):
            seen = profiles.of_everything(model, steps, self._cpu, self._limits) | seen
            trial = self._attempts.make(
                model, steps, depth, optimizer, tensorrt.profile_options(seen)
            )
        if lacking := _lacking(trial):
            return self._cannot_profile(f"none can be derived for the tensor {lacking[0]!r}")
        return trial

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


def _bytes_held(visit: Visit) -> int:
    return sum(getattr(value, "nbytes", 0) for step in visit.steps for value in step.feeds.values())


def _lacking(trial: Trial) -> list[str]:
    return tensorrt.tensors_lacking_profiles(trial.trouble.message) if trial.trouble else []
