from pathlib import Path

import pytest

from epcheck.api.outcomes import Notes
from epcheck.api.target import Target
from support import open_bench


class Opened:
    """A target as a case gets it, with what the case has found so far."""

    def __init__(self, bench, name):
        bench.roster.probe([name])
        self.info = bench.roster.infos[name]
        assert self.info.available, self.info.cause
        self.bench, self.notes = bench, Notes()
        self.target = Target(name, bench, self.notes)

    def model(self, source):
        return self.bench.model(source, Path())

    def rebuilds(self, source, **dims):
        """The verdict of the check, on a session of its own."""
        self.notes.verdicts.clear()
        self.bench.load.cache_clear()
        self.target.check_rebuilds(self.model(source), **dims)
        return self.notes.conclusion()


@pytest.fixture
def open_target(tmp_path):
    benches = []

    def make(name, config=""):
        benches.append(open_bench(tmp_path, config))
        return Opened(benches[-1], name)

    yield make
    for bench in benches:
        bench.close()
