"""Work that pytest does anew for each test, though it is the same for all of a function's.

For the shipped tests that every model gets, of which a suite makes thousands. pytest leaves alone
what is there already, so a release that works otherwise only makes these do nothing.
"""

from collections.abc import Callable
from typing import Any

import pytest


class Shortcuts:
    def __init__(self) -> None:
        self.functions: set[str] = set()
        """Those that use no fixture of anyone else's."""
        self._places: dict[str, tuple[str, int | None]] = {}

    def locate(self, item: pytest.Function) -> None:
        """pytest would look for the function's source."""
        if item.originalname not in self._places:
            self._places[item.originalname] = item.location[:2]
        vars(item).setdefault("location", (*self._places[item.originalname], item.name))

    def give(self, item: pytest.Item, **arguments: Any) -> None:
        """In place of the fixtures, which take as long as a small model's session."""
        assert isinstance(item, pytest.Function)
        item.funcargs |= dict.fromkeys(item.fixturenames) | arguments


def run_in_one_phase(item: pytest.Item, set_up: Callable[[pytest.Item], None]) -> bool:
    """With one report for pytest's three, since there is nothing to tear down."""

    def whole() -> None:
        set_up(item)
        item.runtest()

    hook = item.ihook
    hook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
    call = pytest.CallInfo.from_call(whole, "call", (pytest.exit.Exception, KeyboardInterrupt))
    hook.pytest_runtest_logreport(report=hook.pytest_runtest_makereport(item=item, call=call))
    hook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
    vars(item)["funcargs"] = None  # as pytest does, or each model would stay in memory
    return True
