"""What a session's log says of node placement, inserted copies and optimizer passes.

The log is the one source that every release has, that covers subgraphs, and that works with
compiled nodes, which forbid saving the optimized graph.
"""

import re
from collections import Counter

from epcheck.records.observations import Copies, Passes, Placement
from epcheck.runner import native_log

_PLACED = re.compile(r" ?(?:All nodes|Node\(s\)) placed on \[(.+)\]\. Number of nodes: (\d+)")
_NODE = re.compile(r"  (\S+) \(")
_ADDED = re.compile(r"Add Memcpy(ToHost|FromHost) (?:before|after) ")
_INSERTER = re.compile(r"GraphTransformer MemcpyTransformer modified")
_INSERTER_SPEAKS = "transformer_memcpy.cc"
_PASS_BEGAN = re.compile(r"Applying graph transformer (\S+) on step")
_PASS_ENDED = re.compile(r"GraphTransformer (\S+) modified: (.*)")
_MEMCPY = ("MemcpyToHost", "MemcpyFromHost")


def placements(log: str) -> list[Placement]:
    """One for each session that the log tells of."""
    texts = [entry.text for entry in native_log.entries(log) if entry.level == "V"]
    return [
        _placement(texts[at + 1 :]) for at, text in enumerate(texts) if text == "Node placements"
    ]


def _placement(texts: list[str]) -> Placement:
    nodes: Counter[str] = Counter()
    ops: dict[str, list[str]] = {}
    provider = None
    for text in texts:
        if placed := _PLACED.match(text):
            provider = placed[1]
            nodes[provider] += int(placed[2])
        elif provider and (node := _NODE.match(text)):
            if node[1] in _MEMCPY:
                nodes[provider] -= 1
            else:
                ops.setdefault(provider, []).append(node[1])
        elif text == "Node placements":
            break
        else:
            provider = None
    return Placement(dict(+nodes), {name: tuple(types) for name, types in ops.items()})


def passes(log: str) -> Passes:
    """Older releases log a pass only when it ends, so one that throws leaves no trace there."""
    ran, modified, running = [], [], None
    for entry in native_log.entries(log):
        if began := _PASS_BEGAN.match(entry.text):
            running = began[1]
        elif ended := _PASS_ENDED.match(entry.text):
            running = None
            ran.append(ended[1])
            if ended[2] != "0 with status: OK":
                modified.append(ended[1])
    unfinished = [running] if running else []
    return Passes(*(tuple(dict.fromkeys(names + unfinished)) for names in (ran, modified)))


def copies(log: str) -> Copies | None:
    """None if the lines are missing or contradict each other: silence is not zero."""
    texts = [entry.text for entry in native_log.entries(log)]
    added = Counter(found[1] for text in texts if (found := _ADDED.match(text)))
    if not any(_INSERTER.match(text) for text in texts):
        return None
    listed = any((node := _NODE.match(text)) and node[1] in _MEMCPY for text in texts)
    # The nodes are listed by type only where several providers share the graph.
    if (listed or _INSERTER_SPEAKS in log) and not added:
        return None
    return Copies(added["ToHost"], added["FromHost"])
