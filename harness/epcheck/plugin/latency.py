"""Latency tests among the others: those that are timed together, and quiet while they are."""

import contextlib
import os
from collections.abc import Generator, Iterator
from pathlib import Path

import pytest

from epcheck.checks.latency.observe import TimingGroup
from epcheck.plugin import benchmark_view
from epcheck.plugin.invocation import is_xdist_worker
from epcheck.plugin.result_id import ResultId
from epcheck.plugin.selection import PENDING, identity_of
from epcheck.run_context import RunContext


class LatencyTests:
    def __init__(self, run_context: RunContext) -> None:
        self._run_context = run_context
        self._timed: dict[pytest.Item, ResultId] = {}

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> Generator[None]:
        """Once every other plugin has left out what it will."""
        known = {item: len(item.own_markers) for item in items}
        yield
        timing_group: dict[str, TimingGroup] = {}
        for item in items:
            who = identity_of(item)
            if who is None or who.check != "latency" or who.target is None:
                continue
            self._timed[item] = who
            benchmark_view.treat_as_benchmark(item, known.get(item, 0))
            item.stash[PENDING].timing_group = timing_group.setdefault(who.case, TimingGroup())
            info = self._run_context.target_pool.infos[who.target]
            if info.available and not info.dry and not item.get_closest_marker("skip"):
                timing_group[who.case].waiting.append(who.target)
        if self._timed and is_xdist_worker(config):
            config.pluginmanager.register(
                _ExclusiveTiming(self._run_context.scratch / "quiet", set(self._timed))
            )

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if who := self._timed.get(item):
            timing_group = item.stash[PENDING].timing_group or TimingGroup()
            timing_group.waiting = [name for name in timing_group.waiting if name != who.target]
            if is_xdist_worker(item.config):  # with no --ep- option, the controller didn't look
                benchmark_view.check_options(item.config, distributed=True)

    def pytest_runtest_teardown(self, item: pytest.Item) -> None:
        if (who := identity_of(item)) and (pending := item.stash[PENDING]).timings:
            benchmark_view.show(item, who, pending.timings.values(), pending.metrics["conditions"])
            pending.timings.clear()


class _ExclusiveTiming:
    """Under pytest-xdist, a latency test waits for the tests in hand, and no other begins."""

    def __init__(self, folder: Path, timed: set[pytest.Item]) -> None:
        from filelock import FileLock

        folder.mkdir(exist_ok=True)
        self._folder, self._timed = folder, timed
        self._gate = FileLock(folder / "gate")
        self._own = FileLock(folder / f"{os.getpid()}.busy")
        (folder / f"{os.getpid()}.worker").touch()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        with self._alone() if item in self._timed else self._among_others():
            return (yield)

    @contextlib.contextmanager
    def _among_others(self) -> Iterator[None]:
        with self._gate:
            self._own.acquire()
        try:
            yield
        finally:
            self._own.release()

    @contextlib.contextmanager
    def _alone(self) -> Iterator[None]:
        from filelock import FileLock

        with self._gate:
            for worker in self._folder.glob("*.worker"):
                with FileLock(worker.with_suffix(".busy")):
                    pass
            yield
