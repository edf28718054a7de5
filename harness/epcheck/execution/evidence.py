"""What a session's log says of node placement, inserted copies and optimizer passes.

The log is the one source that every release has, that covers subgraphs, and that works with
compiled nodes, which forbid saving the optimized graph.
"""

import re
from collections import Counter

from epcheck.processes import native_log
from epcheck.records.copies import MEMCPY, Copies, Direction, NodeKey, SessionLog
from epcheck.records.observations import Passes, Placement

_PLACED = re.compile(r" ?(?:All nodes|Node\(s\)) placed on \[(.+)\]\. Number of nodes: (\d+)")
_NODE = re.compile(r"  (\S.*?) \((.*?)\)?$")  # a compiled node's type holds the graph's name
_ADDED = re.compile(r"Add (MemcpyToHost|MemcpyFromHost) (?:before|after) (.*?)(?: for \S+)?$")
_SUMMED = re.compile(r"(\d+) Memcpy nodes are added")
_NO_KERNEL = re.compile(r"kernel not found in registries for Op type: (\S+) node name: ?(.*)")
_KEPT_ON_CPU = re.compile(r"Force fallback to CPU execution for node: (.+) because ")
_INSERTER = re.compile(r"GraphTransformer MemcpyTransformer modified")
_INSERTER_SPEAKS = "transformer_memcpy.cc"
_PASS_BEGAN = re.compile(r"\] Applying graph transformer (\S+) on step")
_PASS_ENDED = re.compile(r"GraphTransformer (\S+) modified: ([^\r\n]*)")
_PASS_ENDED_IN_LOG = re.compile(rf"\] {_PASS_ENDED.pattern}")
_HEADING = "Node placements"


def placements(log: str) -> list[Placement]:
    """One for each session that the log tells of."""
    entries = native_log.entries(native_log.from_line_with(log, _HEADING))
    texts = [entry.text for entry in entries if entry.level == "V"]
    return [_placement(texts[at + 1 :]) for at, text in enumerate(texts) if text == _HEADING]


def _placement(texts: list[str]) -> Placement:
    counts, listed = _listing(texts)
    nodes = {name: counts[name] - len(_memcpy(keys)) for name, keys in listed.items()}
    ops = {name: tuple(op for op, _ in keys if op not in MEMCPY) for name, keys in listed.items()}
    return Placement(
        {name: count for name, count in nodes.items() if count > 0},
        {name: types for name, types in ops.items() if types},
    )


def _listing(texts: list[str]) -> tuple[Counter[str], dict[str, list[NodeKey]]]:
    """By provider, the number of its nodes and those that are listed. Memcpy nodes count."""
    counts: Counter[str] = Counter()
    listed: dict[str, list[NodeKey]] = {}
    provider = None
    for text in texts:
        if placed := _PLACED.match(text):
            provider = placed[1]
            counts[provider] += int(placed[2])
            listed.setdefault(provider, [])
        elif provider and (node := _NODE.match(text)):
            listed[provider].append((node[1], node[2]))
        elif text == _HEADING and counts:
            break
        else:
            provider = None
    return counts, listed


def _memcpy(keys: list[NodeKey]) -> list[Direction]:
    return [MEMCPY[op] for op, _ in keys if op in MEMCPY]


def passes(log: str) -> Passes:
    """Older releases log a pass only when it ends, so one that throws leaves no trace there."""
    ended = _PASS_ENDED_IN_LOG.findall(log)
    ran = [name for name, _ in ended]
    modified = [name for name, outcome in ended if outcome != "0 with status: OK"]
    since = log.rfind(f"] GraphTransformer {ran[-1]} modified: ") if ran else 0
    unfinished = _PASS_BEGAN.findall(log, since)[-1:]
    return Passes(*(tuple(dict.fromkeys(names + unfinished)) for names in (ran, modified)))


def copies(log: str) -> Copies | None:
    """None if the lines are missing or contradict each other: silence is not zero."""
    texts = native_log.texts_with(log, "Memcpy")
    if not any(_INSERTER.match(text) for text in texts):
        return None
    added = [(MEMCPY[found[1]], found[2]) for found in map(_ADDED.match, texts) if found]
    counted = Counter(direction for direction, _ in added)
    # Two more witnesses. The nodes are listed only where several providers share the graph, and
    # summed up only for CUDA.
    listed = Counter(_memcpy([(node[1], node[2]) for node in map(_NODE.match, texts) if node]))
    summed = sum(int(found[1]) for found in map(_SUMMED.match, texts) if found)
    if listed - counted or summed > len(added) or (_INSERTER_SPEAKS in log and not added):
        return None
    return Copies(counted["to_host"], counted["from_host"], _particulars(log, added))


def _particulars(log: str, added: list[tuple[Direction, str]]) -> SessionLog:
    listing = [e.text for e in native_log.entries(native_log.from_line_with(log, " placed on ["))]
    no_kernel = map(_NO_KERNEL.search, native_log.texts_with(log, "kernel not found"))
    kept = map(_KEPT_ON_CPU.search, native_log.texts_with(log, "Force fallback"))
    return SessionLog(
        tuple(added),
        {
            provider: tuple(key for key in keys if key[0] not in MEMCPY)
            for provider, keys in _listing(listing)[1].items()
        },
        frozenset((found[1], found[2]) for found in no_kernel if found),
        frozenset(found[1] for found in kept if found),
        tuple(
            found[1]
            for found in map(_PASS_ENDED.match, native_log.texts_with(log, "modified: 1"))
            if found and found[2].startswith("1") and not _INSERTER.match(found[0])
        ),
    )
