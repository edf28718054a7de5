"""Sends the trials that are about to be asked for to a worker, so that it never waits for pytest.

The worker does them in the order in which it would have anyway. Whatever upsets that order ends the
process, so that no process has done anything that the results before a trial don't tell of.
"""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from epcheck.processes.worker import Batch, Response, Worker
from epcheck.records.messages import Options


@dataclass(frozen=True)
class PrefetchKey:
    """A session as shipped, with one run for each of `feeds`."""

    model: str | bytes
    feeds: Sequence[Mapping[str, Any]]
    options: Options
    suite_case: bool = False

    def is_like(self, other: "PrefetchKey") -> bool:
        same_feeds = list(map(id, self.feeds)) == list(map(id, other.feeds))
        same_session = self.options == other.options and self.suite_case == other.suite_case
        return same_feeds and self.model == other.model and same_session


class Prefetcher:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._sent: deque[tuple[PrefetchKey, Batch]] = deque()
        self._waiting: deque[tuple[PrefetchKey, Batch]] = deque()

    def add(self, plan: PrefetchKey, batch: Batch) -> None:
        self._waiting.append((plan, batch))
        self.send()

    def send(self) -> None:
        """As many as the worker has room for."""
        if self._sent and not self._worker.owes(self._sent[0][1]):
            self._start_over()
        while self._waiting and self._worker.send_ahead(self._waiting[0][1]):
            self._sent.append(self._waiting.popleft())

    def resume(self) -> None:
        """In a new process, if the last trial has ended the old one."""
        self.send()
        if self._waiting and not self._sent and not self._worker.start().failure:
            self.send()

    def take(self, plan: PrefetchKey) -> list[Response] | None:
        """None for a trial that is still to be made."""
        if self._sent and self._sent[0][0].is_like(plan) and self._worker.owes(self._sent[0][1]):
            return self._worker.collect(self._sent.popleft()[1])
        plans = (each for queue in (self._sent, self._waiting) for each, _ in queue)
        place = next((at for at, each in enumerate(plans) if each.is_like(plan)), None)
        if place is not None:
            self._start_over()
            for _ in range(place + 1):  # the tests of those before it never asked
                self._waiting.popleft()
        return None

    def _start_over(self) -> None:
        if self._sent:
            self._worker.stop()
            self._waiting.extendleft(reversed(self._sent))
            self._sent.clear()
