"""Tells the workbench which parity tests come next, so that workers run while pytest reports."""

from collections.abc import Callable, Sequence

import pytest

from epcheck.plugin.result_id import ResultId
from epcheck.run_context import CASES_AHEAD, RunContext

_MANY = 100
"""Tests, from which on starting a second worker pays."""


class Lookahead:
    """It never looks past a test of another kind, which may time things or use the same worker."""

    def __init__(
        self, run_context: RunContext, identity_of: Callable[[pytest.Item], ResultId | None]
    ):
        self._run_context, self._identity_of = run_context, identity_of
        self._places: dict[pytest.Item, int] = {}
        self._announced: set[pytest.Item] = set()
        self._until = 0

    def before(self, item: pytest.Item, items: Sequence[pytest.Item]) -> None:
        """`items` are all that this process runs, in order."""
        if not self._places:
            self._places = {each: place for place, each in enumerate(items)}
        place = self._places.get(item, len(items))
        self._until = max(self._until, place)
        # Many at once, since waking the worker for each costs both processes their caches.
        if self._until - place > CASES_AHEAD // 2:
            return
        while self._until < min(len(items), place + CASES_AHEAD):
            if not self._announce(items[self._until], len(items) >= _MANY):
                break
            self._until += 1

    def before_pair(self, item: pytest.Item, following: pytest.Item | None) -> None:
        """A pytest-xdist worker knows only what it runs next."""
        if (item in self._announced or self._announce(item)) and following:
            self._announced = {following} if self._announce(following) else set()

    def _announce(self, item: pytest.Item, one_of_many: bool = False) -> bool:
        identity = self._identity_of(item)
        if identity is None or identity.check != "parity" or identity.target is None:
            return False
        # A user's model may be large, and two at once may not fit on a device.
        if identity.model is None or identity.model.suite is None:
            return False
        self._run_context.expect(identity.model, identity.target, one_of_many)
        return True
