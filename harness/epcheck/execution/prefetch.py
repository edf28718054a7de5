"""Sends a worker the sessions that tests are about to ask for, so that it never waits for pytest.

The worker runs them in the order in which it would have anyway. Whatever upsets that order ends the
process, so that a result never comes from a process which did something that no earlier result
shows.
"""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from epcheck.processes.worker import Batch, Response, Worker
from epcheck.records.messages import Options


@dataclass(frozen=True)
class PrefetchKey:
    """Identifies a session with default settings and one run for each of `feeds`."""

    model: str | bytes
    feeds: Sequence[Mapping[str, Any]]
    options: Options
    suite_case: bool = False

    def matches(self, other: "PrefetchKey") -> bool:
        """True for the same session. Feeds are compared by identity, not by value."""
        same_feeds = list(map(id, self.feeds)) == list(map(id, other.feeds))
        same_session = self.options == other.options and self.suite_case == other.suite_case
        return same_feeds and self.model == other.model and same_session


class Prefetcher:
    """The queue of one worker's prefetched sessions: first those sent, then those waiting."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._sent: deque[tuple[PrefetchKey, Batch]] = deque()
        self._waiting: deque[tuple[PrefetchKey, Batch]] = deque()

    def add(self, key: PrefetchKey, batch: Batch) -> None:
        """Queues a session, and sends it if there is room."""
        self._waiting.append((key, batch))
        self.send()

    def send(self) -> None:
        """Sends as many waiting sessions as the worker's pipe has room for."""
        if self._sent and not self._worker.is_next(self._sent[0][1]):
            self._requeue_sent()
        while self._waiting and self._worker.send_ahead(self._waiting[0][1]):
            self._sent.append(self._waiting.popleft())

    def resume(self) -> None:
        """Goes on sending, to a new process if the last session has ended the old one."""
        self.send()
        if self._waiting and not self._sent and not self._worker.start().failure:
            self.send()

    def take(self, key: PrefetchKey) -> list[Response] | None:
        """The responses of a prefetched session, or None if the caller must run it itself."""
        if self._sent and self._sent[0][0].matches(key) and self._worker.is_next(self._sent[0][1]):
            return self._worker.collect(self._sent.popleft()[1])
        for index, (queued, _batch) in enumerate([*self._sent, *self._waiting]):
            if queued.matches(key):
                self._requeue_sent()
                for _ in range(index + 1):  # no test asked for the sessions before this one
                    self._waiting.popleft()
                break
        return None

    def _requeue_sent(self) -> None:
        """Stops the process if it was sent any sessions, and queues those again."""
        if self._sent:
            self._worker.stop()
            self._waiting.extendleft(reversed(self._sent))
            self._sent.clear()
