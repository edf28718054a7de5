"""Starts the first worker before the harness's own imports, which take longer than it does."""

import pytest

from epcheck.records.messages import DESCRIBE
from epcheck.runner.worker import Worker

SCOUT = pytest.StashKey[Worker]()


def give(config: pytest.Config) -> None:
    # A pytest-xdist controller opens no target.
    if not getattr(config.option, "tx", None) or hasattr(config, "workerinput"):
        config.stash[SCOUT] = scout = Worker(on_start=DESCRIBE)
        config.add_cleanup(scout.stop)
        scout.launch()
