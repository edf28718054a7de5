"""Cuts pytest's overhead for the shipped tests that every model gets. No result depends on it.

A suite makes thousands of those tests, and pytest's own work for each can take longer than a small
model's session. `epcheck run` imports this module before it starts pytest, so it must stay cheap.
"""

from __future__ import annotations

import gc
import re
from collections.abc import Callable, Generator, Sequence
from typing import TYPE_CHECKING

import pytest

from epcheck.plugin import compat

if TYPE_CHECKING:
    from epcheck.loading.discover import Case

_ONE_WORD = re.compile(r"[\w:+\-.\[\]/]+")
_OBJECTS_BETWEEN_COLLECTIONS = 5000


class FastPath:
    """Knows which tests can do without pytest's fixtures."""

    def __init__(self) -> None:
        self.functions: set[str] = set()
        """The names of the test functions that use only epcheck's fixtures."""

    def covers(self, item: pytest.Item) -> bool:
        """True if the test can be handed its arguments, with no fixture set up or torn down."""
        name = getattr(item, "originalname", "")
        return name in self.functions and compat.can_preset_fixtures(item)


def run_in_one_phase(item: pytest.Item, set_up: Callable[[pytest.Item], None]) -> None:
    """Runs a test that has nothing to tear down, with one report in place of pytest's three."""

    def set_up_and_run() -> None:
        set_up(item)
        item.runtest()

    hook = item.ihook
    hook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
    reraised = pytest.exit.Exception, KeyboardInterrupt
    call = pytest.CallInfo.from_call(set_up_and_run, "call", reraised)
    hook.pytest_runtest_logreport(report=hook.pytest_runtest_makereport(item=item, call=call))
    hook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
    compat.release_fixture_values(item)  # or each model would stay in memory


def cases_that_k_may_select(
    cases: Sequence[Case], targets: Sequence[str], definition: pytest.Item
) -> Sequence[Case]:
    """Leaves out the cases that a one-word `-k` is sure to drop, before tests are made of them.

    The result may have more cases than `-k` selects. It is still `-k` that decides.
    """
    word = (definition.config.getoption("keyword") or "").strip().lower()
    # The hooks in a project's `conftest.py` may add keywords later.
    if not _ONE_WORD.fullmatch(word) or not definition.config.getoption("noconftest"):
        return cases
    shared = [node.name for node in definition.listchain()] + [*definition.keywords, "xdist_group"]
    if any(word in name.lower() for name in shared):
        return cases
    matching = [
        case
        for case in cases
        if any(word in f"{definition.name}[{case.id}-{target}]".lower() for target in targets)
    ]
    return matching or cases[:1]  # with no parameters, pytest would make up a test


class FewerGarbageCollections:
    """Keeps Python's cycle collector away from modules and tests, which last as long as the run.

    It is a context manager and a pytest plugin for `epcheck run`, which has the process to itself.
    """

    def __enter__(self) -> FewerGarbageCollections:
        gc.disable()
        return self

    def __exit__(self, *_: object) -> None:
        gc.freeze()  # or the interpreter would scan every object once more as it exits
        gc.enable()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        gc.freeze()
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        gc.enable()
        return (yield)
