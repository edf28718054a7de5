"""Decides how a model is tried on a target, so that the checks share one session's work."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from epcheck.corpus.model import Model, Step
from epcheck.providers import tensorrt
from epcheck.records.messages import Options
from epcheck.records.observations import CANNOT_PROFILE, Trial, Trouble
from epcheck.trials import profiles
from epcheck.trials.engine_cache import EngineCache
from epcheck.trials.station import Limits, Station

Depth = Literal["load", "run", "builds"]
"""How much a check needs: the session alone, its outputs, or its first-time work."""


@dataclass
class Shared:
    """The trial of the case in hand, which all its checks judge."""

    model: Model
    steps: Sequence[Step]
    trial: Trial
    reported_by: str | None = None
    """The check that has reported its trouble, which is one failure, not three."""


class Observer:
    def __init__(self, station: Station, cpu: Station, cache: EngineCache, limits: Limits) -> None:
        self._station, self._cpu, self._cache, self._limits = station, cpu, cache, limits
        self._last: Shared | None = None

    def share(self, model: Model, steps: Sequence[Step], depth: Depth) -> Shared:
        """The last trial if it saw all that is needed, else a new one."""
        last = self._last
        if not (last and last.model is model and last.steps is steps and _serves(last, depth)):
            last = self._last = Shared(model, steps, self.observe(model, steps, depth))
        return last

    def observe(self, model: Model, steps: Sequence[Step], depth: Depth) -> Trial:
        spec = self._station.spec
        if not spec.explicit_profiles or spec.options.keys() & set(tensorrt.PROFILE_OPTIONS):
            return self._try(model, steps, depth, {})
        seen = profiles.of_inputs(model, steps)
        unnameable = [name for name in seen if not tensorrt.can_be_named_in_profile(name)]
        if unnameable:
            return self._cannot_profile(f"the provider cuts the name {unnameable[0]!r} short")
        trial = self._try(model, steps, depth, tensorrt.profile_options(seen))
        # Each engine of a split graph needs its own inputs profiled, shape tensors too.
        if _lacking(trial) or (not seen and any((trial.builds or [])[1:])):
            seen = profiles.of_everything(model, steps, self._cpu, self._limits) | seen
            trial = self._try(model, steps, depth, tensorrt.profile_options(seen))
        if lacking := _lacking(trial):
            return self._cannot_profile(f"none can be derived for the tensor {lacking[0]!r}")
        return trial

    def _try(self, model: Model, steps: Sequence[Step], depth: Depth, extra: Options) -> Trial:
        station, spec = self._station, self._station.spec
        feeds = [] if depth == "load" else [step.feeds for step in steps]
        glob = station.provider.engine_glob
        if glob is None:
            by_stalls = depth == "builds" and station.provider.builds("") is None and not spec.dry
            if by_stalls:
                station.close()  # what a provider has compiled may last as long as its process
            options = station.provider.options(spec, None) | extra
            return station.trial(str(model.path), feeds, options, self._limits, repeat=by_stalls)
        with self._cache.borrow((model.digest, spec, extra), glob, depth == "builds") as engines:
            options = station.provider.options(spec, engines.folder) | extra
            trial = station.trial(str(model.path), feeds, options, self._limits, engines=engines)
            if trial.trouble:
                engines.discard()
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


def _lacking(trial: Trial) -> list[str]:
    return tensorrt.tensors_lacking_profiles(trial.trouble.message) if trial.trouble else []
