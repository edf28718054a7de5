"""Work that pytest does anew for each test, though it is the same for all of a function's.

For the shipped tests that every model gets, of which a suite makes thousands. pytest leaves alone
what is there already, so a release that works otherwise only makes these do nothing.
"""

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

    def give(self, item: pytest.Function, **arguments: Any) -> None:
        """In place of the fixtures, which take as long as a small model's session."""
        item.funcargs |= dict.fromkeys(item.fixturenames) | arguments
