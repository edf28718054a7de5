"""Schedules latency tests: a case's targets are timed together, while no other test runs."""

import contextlib
import os
from collections.abc import Generator, Iterator
from pathlib import Path

import pytest

from epcheck.checks.latency.observe import TimingGroup
from epcheck.plugin import benchmark_view, compat
from epcheck.plugin.invocation import is_xdist_worker
from epcheck.plugin.result_id import ResultId, result_id_of
from epcheck.plugin.selection import PENDING
from epcheck.run_context import RunContext


class LatencyTests:
    """A pytest plugin that groups latency tests, and passes their times to pytest-benchmark."""

    def __init__(self, run_context: RunContext) -> None:
        self._run_context = run_context
        self._tests: dict[pytest.Item, ResultId] = {}

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> Generator[None]:
        """Puts each case's latency tests in a `TimingGroup`, once selection is final."""
        marks_before = {item: len(compat.own_marks(item)) for item in items}
        yield
        groups: dict[str, TimingGroup] = {}
        for item in items:
            result_id = result_id_of(item)
            if result_id is None or result_id.check != "latency" or result_id.target is None:
                continue
            self._tests[item] = result_id
            benchmark_view.treat_as_benchmark(item, marks_before.get(item, 0))
            group = groups.setdefault(result_id.case, TimingGroup())
            item.stash[PENDING].timing_group = group
            info = self._run_context.target_pool.infos[result_id.target]
            if info.available and not info.dry and not item.get_closest_marker("skip"):
                group.waiting.append(result_id.target)
        if self._tests and is_xdist_worker(config):
            lock_folder = self._run_context.scratch / "quiet"
            config.pluginmanager.register(_ExclusiveTiming(lock_folder, set(self._tests)))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        """Takes the test's target off its group's waiting list."""
        if result_id := self._tests.get(item):
            group = item.stash[PENDING].timing_group or TimingGroup()
            group.waiting = [name for name in group.waiting if name != result_id.target]
            if is_xdist_worker(item.config):  # with no --ep- option, the controller didn't check
                benchmark_view.check_options(item.config, distributed=True)

    def pytest_runtest_teardown(self, item: pytest.Item) -> None:
        """Passes the test's times, if it took any, to pytest-benchmark."""
        if (result_id := result_id_of(item)) and (pending := item.stash[PENDING]).timings:
            conditions = pending.metrics["conditions"] | {
                "unverified": pending.metrics["unverified"]
            }
            benchmark_view.add_benchmarks(item, result_id, pending.timings.values(), conditions)
            pending.timings.clear()


class _ExclusiveTiming:
    """A pytest plugin that keeps the other xdist workers of a machine idle during a latency test.

    A worker holds its `busy` lock during any other test, and needs the shared `gate` lock to take
    it. A latency test holds the gate, so no test begins, and waits for every `busy` lock.
    """

    def __init__(self, folder: Path, latency_tests: set[pytest.Item]) -> None:
        from filelock import FileLock

        folder.mkdir(exist_ok=True)
        self._folder, self._latency_tests = folder, latency_tests
        self._gate = FileLock(folder / "gate")
        self._busy = FileLock(folder / f"{os.getpid()}.busy")
        (folder / f"{os.getpid()}.worker").touch()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        with self._exclusive() if item in self._latency_tests else self._shared():
            return (yield)

    @contextlib.contextmanager
    def _shared(self) -> Iterator[None]:
        with self._gate:
            self._busy.acquire()
        try:
            yield
        finally:
            self._busy.release()

    @contextlib.contextmanager
    def _exclusive(self) -> Iterator[None]:
        from filelock import FileLock

        with self._gate:
            for worker in self._folder.glob("*.worker"):
                with FileLock(worker.with_suffix(".busy")):
                    pass  # that worker's test has ended
            yield
