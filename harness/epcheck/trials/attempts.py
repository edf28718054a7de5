"""One session on a target, with its engines or as cold as a check needs it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from epcheck.corpus.model import Model, Step
from epcheck.records.messages import Options
from epcheck.records.observations import Trial
from epcheck.trials.engine_cache import EngineCache
from epcheck.trials.station import Limits, Station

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

    def make(
        self,
        model: Model,
        steps: Sequence[Step],
        depth: Depth,
        optimizer: Optimizer,
        extra: Options,
    ) -> Trial:
        station, spec = self._station, self._station.spec
        feeds = [] if depth == "load" else [step.feeds for step in steps]
        attempt = partial(
            station.trial,
            str(model.path),
            feeds,
            optimize=optimizer.on,
            disabled=optimizer.disabled,
        )
        glob = station.provider.engine_glob
        if glob is None:
            by_stalls = depth == "builds" and station.provider.builds("") is None and not spec.dry
            if by_stalls:
                station.close()  # what a provider has compiled may last as long as its process
            options = station.provider.options(spec, None) | extra
            return replace(attempt(options, self._limits, repeat=by_stalls), derived_options=extra)
        with self._cache.borrow(
            (model.digest, spec, extra, optimizer), glob, depth == "builds"
        ) as engines:
            options = station.provider.options(spec, engines.folder) | extra
            trial = attempt(options, self._limits, engines=engines)
            if trial.trouble:
                engines.discard()
        return replace(trial, derived_options=extra)
