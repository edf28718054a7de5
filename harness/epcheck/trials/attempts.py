"""One session on a target, with its engines or as cold as a check needs it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

from epcheck.corpus.model import Model, Step
from epcheck.records.messages import Options
from epcheck.records.observations import Trial
from epcheck.trials.engine_cache import EngineCache
from epcheck.trials.station import Limits, Script, Station

Depth = Literal["load", "run", "builds"]
"""How much a check needs: the session alone, its outputs, or its first-time work."""


@dataclass(frozen=True)
class Optimizer:
    """How ONNX Runtime's graph optimizer is set."""

    on: bool = True
    disabled: tuple[str, ...] = ()
    """Passes and rewrite rules, by name."""


AS_SHIPPED, OFF = Optimizer(), Optimizer(on=False)


class Attempts:
    def __init__(self, station: Station, cache: EngineCache, limits: Limits) -> None:
        self._station, self._cache, self._limits = station, cache, limits

    def expect(self, model: Model, steps: Sequence[Step], in_bulk: bool) -> None:
        """`make` is going to be asked for the outputs, as shipped."""
        station = self._station
        # An engine folder is borrowed for a session, and looked into after each of its requests.
        if not (station.spec.cache_glob or station.provider.engine_glob):
            feeds = [step.feeds for step in steps]
            station.expect(str(model.path), feeds, station.options(None), self._limits, in_bulk)

    def make(
        self,
        model: Model,
        steps: Sequence[Step],
        depth: Depth,
        optimizer: Optimizer,
        extra: Options,
        script: Script | None = None,
        in_bulk: bool = False,
    ) -> Trial:
        station, spec = self._station, self._station.spec
        feeds = [] if depth == "load" else [step.feeds for step in steps]
        counting, remembers = depth == "builds", _may_remember_builds(station)
        if counting and remembers:
            station.close()
        attempt = partial(
            station.trial,
            str(model.path),
            feeds,
            limits=self._limits,
            optimize=optimizer.on,
            disabled=optimizer.disabled,
            repeat=counting and not spec.dry and _repeat_builds_nothing(station),
            script=script,
            in_bulk=in_bulk,
        )
        glob = spec.cache_glob or station.provider.engine_glob
        if glob is None:
            trial = attempt(station.options(None) | extra)
        else:
            # A declared cache is a witness, and is trusted with nothing.
            cold = counting or spec.cache_glob is not None
            with self._cache.borrow((model.digest, spec, extra, optimizer), glob, cold) as engines:
                trial = attempt(station.options(engines.folder) | extra, engines=engines)
                if trial.trouble:
                    engines.discard()
        return trial.but(derived_options=extra, cold=trial.cold and (counting or not remembers))


def _may_remember_builds(station: Station) -> bool:
    """Whether what it has compiled may last as long as its process."""
    spec = station.spec
    unknown = bool(spec.build_log or spec.cache_glob) or not station.counts_builds
    return not spec.dry and (unknown or station.provider.builds_last_for_process)


def _repeat_builds_nothing(station: Station) -> bool:
    """Or nothing that can be seen. Where each change of shape builds, a repeat costs minutes."""
    provider = station.provider
    return provider.takes_profiles or not provider.may_compile or not station.counts_builds
