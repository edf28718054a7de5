"""Shows how far a run is, and how long the rest will take."""

import logging
import math
import threading
import time
from collections.abc import Sequence

import pytest
from rich import progress
from rich.console import Console
from rich.table import Column

from epcheck.debug_log import PROGRESS
from epcheck.lines import counted, joined, printable

_SECONDS_BETWEEN_PROGRESS_LINES = 10
_SECONDS_BETWEEN_LINES_OF_ONE_TEST = 60
_LEAST_TESTS_FOR_A_PACE = 200
_LEAST_BUILDS_FOR_A_PACE = 5


def time_left(finish_times: Sequence[float], total: int) -> str:
    """The time left in words, at the pace of the later half of the tests so far, if they are many.

    The first tests are slower, since they start workers and include the core suite's.
    """
    done = len(finish_times)
    if done < _LEAST_TESTS_FOR_A_PACE:
        return ""
    first = done // 2
    return _left_at_pace_since(first, finish_times, total)


def _left_at_pace_since(first: int, finish_times: Sequence[float], total: int) -> str:
    """The time left in words, at the pace of the tests after the one with the index `first`."""
    done = len(finish_times)
    if done - 1 <= first:
        return ""
    seconds = (total - done) * (finish_times[-1] - finish_times[first]) / (done - 1 - first)
    return f"about {math.ceil(seconds / 60)} min left" if seconds > 60 else "under 1 min left"


class ProgressDisplay:
    """A pytest plugin that shows a live bar on a terminal, and a line now and then in a CI log."""

    def __init__(self, console: Console) -> None:
        self._console, self._live = console, console.is_terminal
        # A long test name is cut, and takes no room from the bar and the counts.
        last_column = Column(no_wrap=True, overflow="ellipsis", ratio=1)
        self._bar = progress.Progress(
            progress.BarColumn(20),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            progress.TextColumn("{task.description}", markup=False, table_column=last_column),
            expand=True,
            console=console,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
            disable=not self._live,
        )
        self._task = self._bar.add_task("opening targets", total=None)
        self._total = self._failed = 0
        self._finish_times: list[float] = []
        self._nodeid = ""
        self._last_line_time = self._test_start_time = time.monotonic()
        self._builds = 0
        self._last_test_before_builds = 0
        self._forecast = ""
        self._ended = threading.Event()
        self._ticker = threading.Thread(target=self._show_long_tests, daemon=True)

    def __enter__(self) -> "ProgressDisplay":
        if self._live:
            self._bar.start()
        else:
            self._ticker.start()
        PROGRESS.addFilter(self._show_activity)
        return self

    def __exit__(self, *_: object) -> None:
        PROGRESS.removeFilter(self._show_activity)
        if self._live:
            self._bar.stop()
        else:
            self._ended.set()
            self._ticker.join()

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._total = len(session.items)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: Sequence[str]) -> None:
        self._total = len(ids)

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._nodeid, self._test_start_time = nodeid, time.monotonic()
        self._show("")

    def _show_long_tests(self) -> None:
        """Prints a line now and then during one test, or a long build would look like a hang."""
        while not self._ended.wait(_SECONDS_BETWEEN_LINES_OF_ONE_TEST / 4):
            now = time.monotonic()
            if self._nodeid and now - self._last_line_time > _SECONDS_BETWEEN_LINES_OF_ONE_TEST:
                self._show(f", for {now - self._test_start_time:.0f} s")

    def _show_activity(self, record: logging.LogRecord) -> bool:
        """Shows how far a long evaluation is. As a log filter, it lets the record through."""
        self._show(f", {record.getMessage()}")
        return True

    def _show(self, activity: str) -> None:
        now = time.monotonic()
        if not self._live and now - self._last_line_time <= _SECONDS_BETWEEN_PROGRESS_LINES:
            return
        name = self._nodeid.partition("::")[2].removeprefix("test_")
        name = printable(name[: name.rfind("]") + 1] or name)  # without pytest-xdist's group
        name += activity
        done, failed = len(self._finish_times), f"{self._failed} failed" if self._failed else ""
        builds = f"{counted(self._builds, 'engine build')} done" if self._builds else ""
        text = joined(builds, self._time_left(), failed, name)
        if self._live:
            self._bar.update(self._task, total=self._total, completed=done, description=text)
        else:
            self._console.print(f"[{done}/{self._total}] {text}")
            self._last_line_time = now

    def _time_left(self) -> str:
        """With slow builds a run has few tests, and their pace counts from the first build on."""
        if self._builds >= _LEAST_BUILDS_FOR_A_PACE:
            first = self._last_test_before_builds
            return _left_at_pace_since(first, self._finish_times, self._total)
        return "" if self._builds else time_left(self._finish_times, self._total)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if not self._forecast and (forecast := getattr(report, "epcheck_forecast", "")):
            self._forecast = forecast
            self._console.print(printable(forecast))
        if not self._builds:
            self._last_test_before_builds = max(0, len(self._finish_times) - 1)
        self._builds += getattr(report, "epcheck_builds", 0)
        if report.failed:
            self._failed += 1

    def pytest_runtest_logfinish(self) -> None:
        self._finish_times.append(time.monotonic())
