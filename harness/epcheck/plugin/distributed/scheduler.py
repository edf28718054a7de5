"""A pytest-xdist scheduler for workers that can open different targets.

It replaces pytest-xdist's own for `--dist loadgroup`, which needs identical workers and takes
quadratic time.
"""

import contextlib
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

from epcheck.plugin import compat
from epcheck.plugin.compat import Node

_MAX_QUEUED = 32


class Scheduler:
    """Gives each group of tests to a worker on which its target opens.

    The methods and properties are those of pytest-xdist's `Scheduling` protocol.
    """

    def __init__(self, starting: set[Node], summaries: Mapping[Node, Any]) -> None:
        """The controller keeps both arguments up to date: the workers that are still collecting,
        and what `XdistWorker` sent from each of the others."""
        self._starting, self._summaries = starting, summaries
        self._test_ids: dict[Node, Sequence[str]] = {}
        self._queued: dict[Node, dict[str, None]] = {}
        """The ids of each worker's unfinished tests, as an ordered set."""
        self._groups: dict[Node, deque[list[int]]] = {}
        """The groups that each worker could still take, as indices into its own collection."""
        self._collected: set[str] = set()
        self._retried: set[str] = set()
        self._began = False
        self.waiting: set[str] = set()
        """The ids of the tests that no worker has."""

    @property
    def nodes(self) -> list[Node]:
        return list(self._queued)

    @property
    def collection_is_completed(self) -> bool:
        return self._began or not self._starting

    @property
    def tests_finished(self) -> bool:
        return not self._starting and all(map(compat.is_shutting_down, self._queued))

    @property
    def has_pending(self) -> bool:
        return bool(self.waiting) or any(self._queued.values())

    def add_node(self, node: Node) -> None:
        self._queued[node] = {}

    def add_node_collection(self, node: Node, ids: Sequence[str], *_: object) -> None:
        self._test_ids[node] = ids
        self.waiting |= set(ids) - self._collected
        self._collected.update(ids)

    def schedule(self) -> None:
        """Works out which groups each worker can run, and fills its queue."""
        self._began = True
        opened = {name for summary in self._summaries.values() for name in summary["opened"]}
        for node in self._queued.keys() & self._test_ids.keys():
            summary = self._summaries[node]
            only_elsewhere = opened - set(summary["opened"])
            groups: dict[object, list[int]] = {}
            for index, (group, result_key) in enumerate(summary["tests"]):
                target = result_key[1] if result_key else None
                if target not in only_elsewhere:
                    groups.setdefault(group or index, []).append(index)
            self._groups[node] = deque(groups.values())
            self._fill_queue(node)

    def mark_test_complete(self, node: Node, item_index: int, duration: float = 0) -> None:
        self._queued[node].pop(self._test_ids[node][item_index], None)
        self._fill_queue(node)

    def mark_test_pending(self, item: str) -> None:
        self.waiting.add(item)
        self.schedule()

    def remove_node(self, node: Node) -> str | None:
        """Reschedules a lost worker's tests, and returns the one to report as a crash, if any.

        The test that was running gets one more try, since the fault may have been the machine's.
        """
        unfinished = list(self._queued.pop(node, ()))
        crashed = None
        if unfinished and unfinished[0] in self._retried:
            crashed = unfinished.pop(0)
        elif unfinished:
            self._retried.add(unfinished[0])
        self.waiting.update(unfinished)
        if unfinished or not (self._began or self._starting):
            self.schedule()
        return crashed

    def _fill_queue(self, node: Node) -> None:
        """Sends whole groups to a worker whose queue is half empty, and stops it after the last."""
        # Queues get shorter towards the end of the run, so that the workers finish together. The
        # least is two: a worker starts a test only when it knows the next, or that there is none.
        depth = min(_MAX_QUEUED, 2 + len(self.waiting) // (64 * len(self._queued)))
        queued, groups, ids = self._queued[node], self._groups[node], self._test_ids[node]
        if compat.is_shutting_down(node) or len(queued) > max(1, depth // 2):
            return
        batch: list[int] = []
        while groups and len(queued) < depth:
            group = [index for index in groups.popleft() if ids[index] in self.waiting]
            self.waiting.difference_update(ids[index] for index in group)
            queued.update(dict.fromkeys(ids[index] for index in group))
            batch += group
        if batch:
            with contextlib.suppress(OSError):  # the worker's loss is about to be reported
                compat.send_tests(node, batch)
        if not groups:
            compat.shut_down(node)
