import pytest

from epcheck.api.outcomes import Notes


class Opened:
    """A target as a case gets it, with what the case has found so far."""

    def __init__(self, bench, name):
        self.bench, self.notes = bench, Notes()
        self.target = bench.target(name, self.notes)
        self.info = bench.roster.infos[name]

    def model(self, source):
        return self.bench.model(source)

    def rebuilds(self, source, **dims):
        """The verdict of the check, on a session of its own."""
        self.notes.verdicts.clear()
        self.bench.load.cache_clear()
        self.target.check_rebuilds(self.model(source), **dims)
        return self.notes.conclusion()


@pytest.fixture
def open_target(bench_with):
    return lambda name, config="": Opened(bench_with(config), name)
