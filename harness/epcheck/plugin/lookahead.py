"""Has the coming parity tests prefetched, so that workers run models while pytest reports."""

from collections.abc import Sequence

import pytest

from epcheck.plugin.result_id import result_id_of
from epcheck.run_context import BYTES_AHEAD, CASES_AHEAD, RunContext

_MANY = 100
"""The number of tests from which it pays to start a second worker for a target."""


class Lookahead:
    """Announces the next parity tests of generated suites to the `RunContext`.

    It never looks past a test of another kind, which may time things or use the same worker.
    """

    def __init__(self, run_context: RunContext) -> None:
        self._run_context = run_context
        self._indices: dict[pytest.Item, int] = {}
        self._next_index = 0
        """The index of the first test that has not been announced."""
        self._input_bytes: dict[pytest.Item, int] = {}
        """The size of the inputs of each test that has been announced, and has not yet begun."""
        self._announced: set[pytest.Item] = set()

    def prefetch_from(self, item: pytest.Item, items: Sequence[pytest.Item]) -> None:
        """Announces the tests from `item` on. `items` are all that this process runs, in order."""
        if not self._indices:
            self._indices = {test: index for index, test in enumerate(items)}
        index = self._indices.get(item, len(items))
        self._next_index = max(self._next_index, index)
        # In batches, since waking the worker for each test costs both processes their CPU caches.
        if self._next_index - index <= CASES_AHEAD // 2:
            while self._next_index < min(len(items), index + CASES_AHEAD):
                is_full = sum(self._input_bytes.values()) > BYTES_AHEAD
                if is_full or not self._announce(items[self._next_index], len(items) >= _MANY):
                    break
                self._next_index += 1
        self._input_bytes.pop(item, None)

    def prefetch_pair(self, item: pytest.Item, following: pytest.Item | None) -> None:
        """Announces a test and the next one, which is as far as a pytest-xdist worker can see."""
        if (item in self._announced or self._announce(item)) and following:
            self._announced = {following} if self._announce(following) else set()
        self._input_bytes.clear()

    def _announce(self, item: pytest.Item, one_of_many: bool = False) -> bool:
        """Announces one test. Returns False if it is of a kind that can't be prefetched."""
        result_id = result_id_of(item)
        if result_id is None or result_id.check != "parity" or result_id.target is None:
            return False
        # A user's model may be large, and two at once may not fit on a device.
        if result_id.model is None or result_id.model.suite is None:
            return False
        size = self._run_context.expect(result_id.model, result_id.target, one_of_many)
        if size is not None:
            self._input_bytes[item] = size
        return size is not None
