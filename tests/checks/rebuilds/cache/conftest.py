import pytest

from epcheck.checks.outcomes import PendingResult


class Opened:
    """A target as a case gets it, with what the case has found so far."""

    def __init__(self, run_context, name):
        self.run_context, self.pending = run_context, PendingResult()
        self.target = run_context.target(name, self.pending)
        self.info = run_context.target_pool.infos[name]

    def model(self, source):
        return self.run_context.model(source)

    def rebuilds(self, source, **dims):
        """The verdict of the check, on a session of its own."""
        self.pending.verdicts.clear()
        self.run_context.load.cache_clear()
        self.target.check_rebuilds(self.model(source), **dims)
        return self.pending.conclusion()


@pytest.fixture
def open_target(run_context_with):
    return lambda name, config="": Opened(run_context_with(config), name)
