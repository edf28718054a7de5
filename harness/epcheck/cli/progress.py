"""A progress display for `epcheck run`, as a pytest plugin."""

import time
from collections.abc import Sequence

import pytest
from rich import progress
from rich.console import Console

from epcheck.lines import printable

_SECONDS_BETWEEN_LINES = 10


class ProgressDisplay:
    """A live bar on a terminal; in a CI log, a line now and then."""

    def __init__(self, console: Console) -> None:
        self._console, self._live = console, console.is_terminal
        self._bar = progress.Progress(
            progress.BarColumn(20),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            progress.TextColumn("{task.description}", markup=False),
            console=console,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
            disable=not console.is_terminal,
        )
        self._task = self._bar.add_task("opening targets", total=None)
        self._total = self._done = self._failed = 0
        self._last_line = time.monotonic()

    def __enter__(self) -> "ProgressDisplay":
        if self._live:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._bar.stop()

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._total = len(session.items)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: Sequence[str]) -> None:
        self._total = len(ids)

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        now, live = time.monotonic(), self._live
        if not live and now - self._last_line <= _SECONDS_BETWEEN_LINES:
            return
        name = nodeid.partition("::")[2].removeprefix("test_")
        name = printable(name[: name.rfind("]") + 1] or name)
        text = f"{self._failed} failed; {name}" if self._failed else name
        if live:
            self._bar.update(self._task, total=self._total, completed=self._done, description=text)
        else:
            self._console.print(f"[{self._done}/{self._total}] {text}")
            self._last_line = now

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._failed += report.failed

    def pytest_runtest_logfinish(self) -> None:
        self._done += 1
