"""Stands in for pytest-xdist's `loadgroup`, which needs identical workers and quadratic time."""

import contextlib
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

Node = Any
"""pytest-xdist's handle on a worker."""
_MOST_QUEUED = 32


class Scheduler:
    """Gives each group of tests to a worker on which its target opens."""

    def __init__(self, starting: set[Node], hellos: Mapping[Node, Any]) -> None:
        self._starting, self._hellos = starting, hellos
        self._ids: dict[Node, Sequence[str]] = {}
        self._running: dict[Node, dict[str, None]] = {}
        self._groups: dict[Node, deque[list[int]]] = {}
        self._seen: set[str] = set()
        self._retried: set[str] = set()
        self._began = False
        self.waiting: set[str] = set()

    @property
    def nodes(self) -> list[Node]:
        return list(self._running)

    @property
    def collection_is_completed(self) -> bool:
        return self._began or not self._starting

    @property
    def tests_finished(self) -> bool:
        return not self._starting and all(node.shutting_down for node in self._running)

    @property
    def has_pending(self) -> bool:
        return bool(self.waiting) or any(self._running.values())

    def add_node(self, node: Node) -> None:
        self._running[node] = {}

    def add_node_collection(self, node: Node, ids: Sequence[str], *_: object) -> None:
        self._ids[node] = ids
        self.waiting |= set(ids) - self._seen
        self._seen.update(ids)

    def schedule(self) -> None:
        self._began = True
        opened = {name for hello in self._hellos.values() for name in hello["opened"]}
        for node in self._running.keys() & self._ids.keys():
            hello = self._hellos[node]
            elsewhere = opened - set(hello["opened"])
            groups: dict[object, list[int]] = {}
            for index, (group, key) in enumerate(hello["tests"]):
                if not (key and key[1] in elsewhere):
                    groups.setdefault(group or index, []).append(index)
            self._groups[node] = deque(groups.values())
            self._feed(node)

    def mark_test_complete(self, node: Node, item_index: int, duration: float = 0) -> None:
        self._running[node].pop(self._ids[node][item_index], None)
        self._feed(node)

    def mark_test_pending(self, item: str) -> None:
        self.waiting.add(item)
        self.schedule()

    def remove_node(self, node: Node) -> str | None:
        """The test in hand gets one more try, since the fault may have been the machine's."""
        unfinished = list(self._running.pop(node, ()))
        culprit = unfinished.pop(0) if self._retried.intersection(unfinished[:1]) else None
        self._retried.update(() if culprit else unfinished[:1])
        self.waiting.update(unfinished)
        if unfinished or not (self._began or self._starting):
            self.schedule()
        return culprit

    def _feed(self, node: Node) -> None:
        # A worker starts a test only when it knows the next one, or that there is none.
        depth = min(_MOST_QUEUED, 2 + len(self.waiting) // (64 * len(self._running)))
        running, groups, ids = self._running[node], self._groups[node], self._ids[node]
        if node.shutting_down or len(running) > max(1, depth // 2):
            return
        batch: list[int] = []
        while groups and len(running) < depth:
            group = [index for index in groups.popleft() if ids[index] in self.waiting]
            self.waiting.difference_update(ids[index] for index in group)
            running.update(dict.fromkeys(ids[index] for index in group))
            batch += group
        with contextlib.suppress(OSError):  # its loss is about to be reported
            if batch:
                node.send_runtest_some(batch)
        if not groups:
            node.shutdown()
