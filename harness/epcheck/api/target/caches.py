"""A target's own engine cache."""

import tempfile
from functools import partial
from pathlib import Path

from epcheck.api.cache import Cache, Judges
from epcheck.api.outcomes import stop
from epcheck.api.target.base import TargetBase
from epcheck.checks import caches
from epcheck.records.results import Verdict
from epcheck.trials.cache_folder import CacheFolder

__tracebackhide__ = True


class Caches(TargetBase):
    def cache(self) -> Cache:
        """A new, empty cache folder for the provider."""
        station, bench = self._station, self._bench
        if station.cache_glob is None:
            stop(Verdict("not_run", caches.NO_CACHE))
        bench.scratch.mkdir(parents=True, exist_ok=True)
        root = Path(tempfile.mkdtemp(prefix="start-", dir=bench.scratch))
        folder = CacheFolder(station, bench.settings.limits, root, station.cache_glob)
        steps = partial(self._steps, with_stored=False)
        return Cache(station, folder, Judges(steps, self._numbers, self._of_trouble), self._notes)
