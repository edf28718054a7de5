"""Rewrites results.json during a run, so that a run that is killed leaves its results so far."""

import contextlib
import threading
import time
from dataclasses import replace
from typing import Any

from epcheck.errors import InputError
from epcheck.output import Output
from epcheck.records.results import Result, Results
from epcheck.records.targets import TargetInfo
from epcheck.results.derived import derive

_PAUSE_PER_SECOND_WRITING = 50
"""Keeps saving to about 2% of the run's time."""
_LEAST_PAUSE_SECONDS = 1.0


class PartialResults:
    """The results of a run in progress. A background thread saves them soon after each change."""

    def __init__(self, header: Results, output: Output) -> None:
        """`header` has the run's fields other than its results."""
        self._header, self._output = header, output
        self._results: dict[tuple[str, str, str], Result] = {}
        self._lock = threading.Lock()
        self._timer: threading.Timer | None = None
        self._earliest_save = 0.0

    def begin(self) -> None:
        """Saves the empty run, so that an earlier run's file can't be mistaken for this one's."""
        with self._lock:
            self._schedule_save()

    def add_targets(self, infos: dict[str, TargetInfo]) -> None:
        """Adds targets. A target that any pytest-xdist worker could not open stays unavailable."""
        if not infos:
            return
        with self._lock:
            known = self._header.targets
            unavailable = {name: info for name, info in known.items() if not info.available}
            self._header = replace(self._header, targets=known | infos | unavailable)

    def add(self, result: Result) -> None:
        """Adds a result. It replaces an earlier one of the same test, unless that newly failed."""
        with self._lock:
            earlier = self._results.get(result.key)
            if earlier is None or not earlier.newly_failed:
                self._results[result.key] = result
            self._schedule_save()

    def amend(self, **fields: Any) -> None:
        """Replaces fields of the run's `Results`."""
        with self._lock:
            self._header = replace(self._header, **fields)

    def finish(self, complete: bool) -> Results:
        """Writes the final results and the reports, and returns the results as written."""
        with self._lock:
            if self._timer:
                self._timer.cancel()
            self._header = self._output.finish(derive(replace(self.snapshot(), complete=complete)))
            self._results = {result.key: result for result in self._header.results}
            return self.snapshot()

    def snapshot(self) -> Results:
        """The run so far, with its results sorted."""
        return replace(self._header, results=tuple(self._results[k] for k in sorted(self._results)))

    def _schedule_save(self) -> None:
        # On a timer, because the next case may take minutes or never end.
        if self._timer is None and self._output.file:
            self._timer = threading.Timer(self._earliest_save - time.monotonic(), self._save)
            self._timer.daemon = True
            self._timer.start()

    def _save(self) -> None:
        """Saves the run, and holds off the next save so that saving takes little of the time."""
        with self._lock, contextlib.suppress(InputError):  # `finish` reports an error that lasts
            self._timer = None
            started = time.monotonic()
            self._output.save(self.snapshot())
            ended = time.monotonic()
            pause = (ended - started) * _PAUSE_PER_SECOND_WRITING
            self._earliest_save = ended + max(pause, _LEAST_PAUSE_SECONDS)
