"""Starts the first worker before the harness's own imports, which take longer than it does."""

import os

import pytest

from epcheck.plugin.invocation import SAFE_PATH
from epcheck.records.messages import DESCRIBE
from epcheck.runner.worker import Worker

SCOUT = pytest.StashKey[Worker]()


def give(config: pytest.Config) -> None:
    if hasattr(config, "workerinput") and SAFE_PATH in os.environ.items():
        del os.environ[SAFE_PATH[0]]  # a vendor's scripts may need their folder
    # A pytest-xdist controller opens no target.
    if not getattr(config.option, "tx", None) or hasattr(config, "workerinput"):
        config.stash[SCOUT] = scout = Worker(on_start=DESCRIBE)
        config.add_cleanup(scout.stop)
        scout.launch()
