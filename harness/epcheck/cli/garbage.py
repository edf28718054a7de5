"""Keeps Python's cycle collector away from what lasts as long as the run: modules and tests."""

import gc
from collections.abc import Generator

import pytest

_OBJECTS_BETWEEN_COLLECTIONS = 5000


class Collector:
    """A pytest plugin for `epcheck run`, which has the process to itself."""

    def __enter__(self) -> "Collector":
        gc.disable()
        return self

    def __exit__(self, *_: object) -> None:
        gc.freeze()  # or leaving the interpreter would go through it all once more
        gc.enable()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        gc.freeze()
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        gc.enable()
        return (yield)
