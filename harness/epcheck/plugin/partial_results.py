"""Keeps results.json current, so that a killed run leaves its results so far."""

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

_PAUSE_PER_SECOND_WRITING, _LEAST_PAUSE = 20, 1.0


class PartialResults:
    def __init__(self, start: Results, output: Output) -> None:
        self._head, self._output = start, output
        self._results: dict[tuple[str, str, str], Result] = {}
        self._lock = threading.Lock()
        self._timer: threading.Timer | None = None
        self._not_before = 0.0

    def begin(self) -> None:
        """From here on, an earlier run's file could be mistaken for this one's."""
        with self._lock:
            self._schedule()

    def add_targets(self, infos: dict[str, TargetInfo]) -> None:
        if not infos:
            return
        with self._lock:
            # Of several pytest-xdist workers' reports, one that could not open it counts.
            broken = {name: info for name, info in self._head.targets.items() if not info.available}
            self._head = replace(self._head, targets=self._head.targets | infos | broken)

    def add(self, result: Result) -> None:
        with self._lock:
            earlier = self._results.get(result.key)
            if earlier is None or not earlier.newly_failed:
                self._results[result.key] = result
            self._schedule()

    def amend(self, **fields: Any) -> None:
        with self._lock:
            self._head = replace(self._head, **fields)

    def finish(self, complete: bool) -> Results:
        with self._lock:
            if self._timer:
                self._timer.cancel()
            self._head = self._output.finish(derive(replace(self.snapshot(), complete=complete)))
            self._results = {result.key: result for result in self._head.results}
            return self.snapshot()

    def snapshot(self) -> Results:
        return replace(self._head, results=tuple(self._results[k] for k in sorted(self._results)))

    def _schedule(self) -> None:
        # On a timer, because the next case may take minutes or never end.
        if self._timer is None and self._output.file:
            self._timer = threading.Timer(self._not_before - time.monotonic(), self._catch_up)
            self._timer.daemon = True
            self._timer.start()

    def _catch_up(self) -> None:
        with self._lock, contextlib.suppress(InputError):  # `finish` reports it, if it lasts
            self._timer = None
            started = time.monotonic()
            self._output.save(self.snapshot())
            ended = time.monotonic()
            pause = (ended - started) * _PAUSE_PER_SECOND_WRITING
            self._not_before = ended + max(pause, _LEAST_PAUSE)
