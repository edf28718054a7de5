"""A target's speed."""

import hashlib
import re
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from epcheck.api.outcomes import CheckFailed, NotChecked, Notes, stop
from epcheck.api.rivals import Timed
from epcheck.api.target.base import Feeds, Sizes, TargetBase
from epcheck.api.target.contender import Contender
from epcheck.api.workbench import Workbench
from epcheck.checks import latency
from epcheck.corpus.model import Model
from epcheck.errors import InputError
from epcheck.records.latency import Latency
from epcheck.records.results import Verdict
from epcheck.trials import device_lock
from epcheck.trials.engine_cache import EngineCache
from epcheck.trials.timing import Timer
from epcheck.worker import wire

__tracebackhide__ = True
_OUT_OF_MEMORY = re.compile(r"(?i)out.?of.?memory|bad_alloc|failed to allocate|alloc_failed")


class Speed(TargetBase):
    def check_latency(self, model: Model, /, *feeds: Feeds, **dims: Sizes) -> Latency:
        """Times each shape with the provider's defaults. The test ends here unless the provider
        runs the model and its answers are right."""
        self._notes.ops.update(dict.fromkeys(model.ops))
        if self.dry:
            stop(Verdict("not_run", latency.DRY))
        timed = self._timed(model, feeds, dims)
        self._notes.metrics |= timed.notes.metrics
        self._notes.failure = timed.notes.failure
        if isinstance(timed.verdict, Exception):
            raise timed.verdict
        if timed.latency is None:
            stop(timed.verdict)
        self._record(model, timed, timed.latency)
        self._notes.add(timed.verdict)
        return timed.latency

    def _timed(self, model: Model, feeds: Sequence[Feeds], dims: Mapping[str, Sizes]) -> Timed:
        rivals, question = self._notes.rivals, _question(model, feeds, dims)
        if (self.name, question) not in rivals.timed:
            names = [self.name, *rivals.waiting]
            entries = [Contender(name, self._bench, Notes(), model, feeds, dims) for name in names]
            outcomes = time_together(self._bench, entries)
            rivals.timed |= {(n, question): each for n, each in zip(names, outcomes, strict=True)}
        return rivals.timed.pop((self.name, question))

    def _record(self, model: Model, timed: Timed, measured: Latency) -> None:
        """A test may time several models, and has one result."""
        kept = self._notes.timings
        prefix = f"{model.name}: " if kept and self._notes.first_timed != model.digest else ""
        self._notes.first_timed = self._notes.first_timed or model.digest
        for timing, samples in zip(measured.timings, timed.samples, strict=True):
            kept[prefix + timing.label] = replace(timing, shape=prefix + timing.shape), samples
        whole = replace(measured, timings=tuple(timing for timing, _ in kept.values()))
        self._notes.metrics |= {"median_seconds": whole.median_seconds, **asdict(whole)}


def time_together(bench: Workbench, contenders: Sequence[Contender]) -> list[Timed]:
    settings, group = bench.settings, uuid.uuid4().hex[:8]
    cache = EngineCache(bench.scratch / "engines")
    timer = Timer(cache, settings.limits, settings.latency_seconds, settings.threads)
    outcomes: dict[Contender, Timed] = {}
    with device_lock.holding(each.device for each in contenders):
        entrants = {}
        for each in contenders:
            try:
                entrants[each] = each.qualify()
            except (CheckFailed, NotChecked) as stopped:
                outcomes[each] = Timed(stopped.verdict, each.notes)
            except InputError as error:
                outcomes[each] = Timed(error, each.notes)
        if entrants:
            timer.time(list(entrants.values()))
        outcomes |= {each: each.outcome(entrant, group) for each, entrant in entrants.items()}
    for each, entrant in entrants.items():
        # The others' sessions may have filled the device.
        if len(entrants) > 1 and entrant.trouble and _OUT_OF_MEMORY.search(entrant.trouble.message):
            outcomes[each] = time_together(bench, [each])[0]
    return [outcomes[each] for each in contenders]


def _question(model: Model, feeds: Sequence[Feeds], dims: Mapping[str, Sizes]) -> str:
    sizes: dict[str, Any] = {name: np.ravel(each).tolist() for name, each in dims.items()}
    digest = hashlib.sha256()
    for frame in wire.encode([model.digest, [dict(each) for each in feeds], sizes]):
        digest.update(frame)
    return digest.hexdigest()
