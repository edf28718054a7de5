"""Reads node placement, inserted copies and optimizer passes from a session's verbose log.

The log is the one source that every release has, that covers subgraphs, and that works with
compiled nodes, which forbid saving the optimized graph.
"""

import re
from collections import Counter

from epcheck.processes import native_log
from epcheck.records.copies import MEMCPY, Copies, Direction, NodeKey, SessionLog
from epcheck.records.messages import CPU
from epcheck.records.observations import Passes, Placement

_PLACED = re.compile(r" ?(?:All nodes|Node\(s\)) placed on \[(.+)\]\. Number of nodes: (\d+)")
_NODE = re.compile(r"  (\S.*?) \((.*?)\)?$")  # a compiled node's type holds the graph's name
_ADDED = re.compile(r"Add (MemcpyToHost|MemcpyFromHost) (?:before|after) (.*?)(?: for \S+)?$")
_SUMMED = re.compile(r"(\d+) Memcpy nodes are added")
_NO_KERNEL = re.compile(r"kernel not found in registries for Op type: (\S+) node name: ?(.*)")
_KEPT_ON_CPU = re.compile(r"Force fallback to CPU execution for node: (.+) because ")
_INSERTER = re.compile(r"GraphTransformer MemcpyTransformer modified")
_INSERTER_SOURCE_FILE = "transformer_memcpy.cc"
_PASS_BEGAN = re.compile(r"\] Applying graph transformer (\S+) on step")
_PASS_ENDED = re.compile(r"GraphTransformer (\S+) modified: ([^\r\n]*)")
_PASS_ENDED_IN_LOG = re.compile(rf"\] {_PASS_ENDED.pattern}")
_HEADING = "Node placements"


def placements(log: str) -> list[Placement]:
    """The node placement of each session that was created in the log."""
    entries = native_log.entries(native_log.from_line_with(log, _HEADING))
    texts = [entry.text for entry in entries if entry.level == "V"]
    return [_placement(texts[index + 1 :]) for index, text in enumerate(texts) if text == _HEADING]


def _placement(texts: list[str]) -> Placement:
    counts, listed = _parse_listing(texts)
    nodes = {name: counts[name] - len(_memcpy_directions(keys)) for name, keys in listed.items()}
    ops = {name: tuple(op for op, _ in keys if op not in MEMCPY) for name, keys in listed.items()}
    return Placement(
        {name: count for name, count in nodes.items() if count > 0},
        {name: types for name, types in ops.items() if types},
        cpu_nodes=tuple(name for _, name in listed.get(CPU, ())),
    )


def _parse_listing(texts: list[str]) -> tuple[Counter[str], dict[str, list[NodeKey]]]:
    """Parses one session's placement: each provider's node count and its listed nodes.

    Both include Memcpy nodes.
    """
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


def _memcpy_directions(keys: list[NodeKey]) -> list[Direction]:
    return [MEMCPY[op] for op, _ in keys if op in MEMCPY]


def passes(log: str) -> Passes:
    """The optimizer passes that ran, and those that changed the graph.

    Older releases log a pass only when it ends, so there a pass that throws leaves no trace.
    """
    ended = _PASS_ENDED_IN_LOG.findall(log)
    ran = [name for name, _ in ended]
    modified = [name for name, outcome in ended if outcome != "0 with status: OK"]
    since = log.rfind(f"] GraphTransformer {ran[-1]} modified: ") if ran else 0
    unfinished = _PASS_BEGAN.findall(log, since)[-1:]
    return Passes(
        tuple(dict.fromkeys(ran + unfinished)), tuple(dict.fromkeys(modified + unfinished))
    )


def copies(log: str) -> Copies | None:
    """The Memcpy nodes that were inserted.

    Returns None if the log's lines are missing or contradict each other: silence is not zero.
    """
    texts = native_log.texts_with(log, "Memcpy")
    if not any(_INSERTER.match(text) for text in texts):
        return None
    added = [(MEMCPY[match[1]], match[2]) for match in map(_ADDED.match, texts) if match]
    counted = Counter(direction for direction, _ in added)
    # Check the count against two other kinds of line. The nodes are listed only where several
    # providers share the graph, and summed up only for CUDA.
    nodes = [(match[1], match[2]) for match in map(_NODE.match, texts) if match]
    listed = Counter(_memcpy_directions(nodes))
    summed = sum(int(match[1]) for match in map(_SUMMED.match, texts) if match)
    if listed - counted or summed > len(added) or (_INSERTER_SOURCE_FILE in log and not added):
        return None
    return Copies(counted["to_host"], counted["from_host"], _session_log(log, added))


def _session_log(log: str, added: list[tuple[Direction, str]]) -> SessionLog:
    """Collects what the log says about single nodes, from which the copies are explained."""
    entries = native_log.entries(native_log.from_line_with(log, " placed on ["))
    _, listed = _parse_listing([entry.text for entry in entries])
    no_kernel = map(_NO_KERNEL.search, native_log.texts_with(log, "kernel not found"))
    kept = map(_KEPT_ON_CPU.search, native_log.texts_with(log, "Force fallback"))
    rewrites = []
    for text in native_log.texts_with(log, "modified: 1"):
        ended = _PASS_ENDED.match(text)
        if ended and ended[2].startswith("1") and not _INSERTER.match(text):
            rewrites.append(ended[1])
    return SessionLog(
        tuple(added),
        {name: tuple(key for key in keys if key[0] not in MEMCPY) for name, keys in listed.items()},
        frozenset((match[1], match[2]) for match in no_kernel if match),
        frozenset(match[1] for match in kept if match),
        tuple(rewrites),
    )
