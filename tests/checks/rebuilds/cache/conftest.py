"""A fixture that opens a target as a user's test gets it."""

import pytest

from epcheck.checks.outcomes import PendingResult


class OpenedTarget:
    """A target as a user's test gets it, with that test's pending result."""

    def __init__(self, run_context, name):
        self.run_context, self.pending = run_context, PendingResult()
        self.target = run_context.target(name, self.pending)
        self.info = run_context.target_pool.infos[name]

    def model(self, source):
        return self.run_context.model(source)

    def rebuilds(self, source, **dims):
        """The verdict of the `rebuilds` check, on a session of its own."""
        self.pending.verdicts.clear()
        self.run_context.load.cache_clear()
        self.target.check_rebuilds(self.model(source), **dims)
        return self.pending.conclusion()


@pytest.fixture
def open_target(run_context_with):
    return lambda name, config="": OpenedTarget(run_context_with(config), name)
