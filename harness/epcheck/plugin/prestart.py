"""Starts the first worker before the harness's own imports, which take longer than it does."""

import os
import sys

import pytest

from epcheck.plugin.invocation import SAFE_PATH, brief_of
from epcheck.processes.worker import Worker
from epcheck.records.messages import DESCRIBE

SCOUT = pytest.StashKey[Worker]()


def give(config: pytest.Config) -> None:
    if hasattr(config, "workerinput") and SAFE_PATH in os.environ.items():
        del os.environ[SAFE_PATH[0]]  # a vendor's scripts may need their folder
    if brief_of(config).get("alone"):
        _import_nothing_from_here()
    # A pytest-xdist controller opens no target.
    if not getattr(config.option, "tx", None) or hasattr(config, "workerinput"):
        config.stash[SCOUT] = describer = Worker(on_start=DESCRIBE)
        config.add_cleanup(describer.stop)
        describer.launch()


def _import_nothing_from_here() -> None:
    """On another host pytest-xdist adds the current folder, which may be ONNX Runtime's source."""
    here = os.getcwd()  # noqa: PTH109
    sys.path[:] = [entry for entry in sys.path if entry not in ("", here)]
    if before := os.environ.pop("PYTHONPATH", "").removeprefix(here + os.pathsep):
        os.environ["PYTHONPATH"] = before
