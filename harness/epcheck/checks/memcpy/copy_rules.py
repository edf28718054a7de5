"""ONNX Runtime's rules for inserting Memcpy nodes, worked out from placement alone.

There are two sides, whatever the providers: TensorRT and CUDA share one device's memory, as do
MIGraphX and ROCm. Each graph and subgraph is judged on its own.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from epcheck.processes.native_log import without_colour
from epcheck.records.copies import Copy, Direction, Memory, PlacedGraph, Prediction, Scope

Origin = Literal["node", "initializer", "outside"]
_SPELT = {"to_host": "to the host", "from_host": "from the host"}


@dataclass(frozen=True)
class ExpectedCopy:
    origin: Origin
    allowed: frozenset[Direction | None]
    """None is for no copy. There are several where a kernel's wishes aren't known."""


def expectations(main: PlacedGraph) -> dict[tuple[Scope, str], ExpectedCopy]:
    """For each value that a node reads or writes."""
    return {
        (graph.scope, tensor): expectation
        for graph in main.nested()
        for tensor, expectation in _in_one_graph(graph)
    }


def _in_one_graph(graph: PlacedGraph) -> Iterator[tuple[str, ExpectedCopy]]:
    written = {port.tensor: port.memory for node in graph.nodes for port in node.writes}
    read: dict[str, set[Memory | None]] = defaultdict(set)
    for node in graph.nodes:
        for port in node.reads:
            read[port.tensor].add(port.memory)
    for tensor in {**written, **read}:
        on_host, on_device = _maybe("host", read[tensor]), _maybe("device", read[tensor])
        allowed: set[Direction | None] = set()
        if tensor in written:
            if written[tensor] != "device":
                allowed |= {"from_host" if crosses else None for crosses in on_device}
            if written[tensor] != "host":
                allowed |= {"to_host" if crosses else None for crosses in on_host}
            yield tensor, ExpectedCopy("node", frozenset(allowed))
        elif tensor in graph.constants:
            yield tensor, ExpectedCopy("initializer", frozenset([None]))
        else:
            # An input, or a value of an outer graph, even an initializer. Read on one side only,
            # it is moved there before the graph runs.
            allowed |= {
                "from_host" if one and two else None for one in on_host for two in on_device
            }
            yield tensor, ExpectedCopy("outside", frozenset(allowed))


def _maybe(memory: Memory, readers: set[Memory | None]) -> tuple[bool, ...]:
    return (True,) if memory in readers else (False, True) if None in readers else (False,)


def compare(main: PlacedGraph, inserted: Iterable[Copy], exact: bool = True) -> Prediction:
    """Unless the graph is `exact`ly the one that got the copies, a disagreement proves nothing."""
    expected = expectations(main)
    seen: dict[tuple[Scope, str], list[Direction]] = defaultdict(list)
    for copy in inserted:
        seen[copy.scope, copy.tensor].append(copy.direction)
    copies, undecided, violations = [], [], []
    for scope, tensor in {**expected, **seen}:
        expectation = expected.get((scope, tensor), ExpectedCopy("node", frozenset([None])))
        broken = _broken_rule(expectation, seen[scope, tensor], scope)
        if broken and exact:
            violations.append(f"{tensor!r}{f' in {spelt(scope)}' if scope else ''} {broken}")
        if len(expectation.allowed) > 1 or (broken and not exact):
            undecided.append(tensor)
        else:
            copies += [Copy(scope, tensor, way) for way in expectation.allowed if way]
    return Prediction(tuple(copies), tuple(undecided), tuple(violations))


def _broken_rule(expected: ExpectedCopy, seen: Sequence[Direction], scope: Scope) -> str | None:
    if len(seen) > 1:
        return f"is copied {len(seen)} times: one copy serves all that read a value"
    got = seen[0] if seen else None
    if got in expected.allowed:
        return None
    wanted = next(filter(None, expected.allowed), None)
    if got and wanted:
        return f"is copied {_SPELT[got]}, not {_SPELT[wanted]}"
    if expected.origin == "initializer":
        return "is copied: an initializer that both sides read is duplicated instead"
    if expected.origin == "outside":
        what = "a value that enters a subgraph" if scope else "a graph input"
        return f"is {'' if got else 'not '}copied: {what} is copied just when both sides read it"
    if wanted:
        return f"is not copied {_SPELT[wanted]}, where it is read"
    return "is copied, though it is read only on the side that computes it"


def locate(main: PlacedGraph, added: Iterable[tuple[Direction, str]]) -> list[Copy]:
    """The log names a copy's tensor but not its subgraph, and several may use the name."""
    places: dict[str, list[tuple[Scope, str, ExpectedCopy]]] = defaultdict(list)
    for (scope, tensor), expectation in expectations(main).items():
        places[as_logged(tensor)].append((scope, tensor, expectation))
    found: list[Copy] = []
    for direction, logged in added:
        ranked = [
            (direction not in each.allowed, copy in found, len(each.allowed), at, copy)
            for at, (scope, tensor, each) in enumerate(places[logged])
            for copy in [Copy(scope, tensor, direction)]
        ]
        found.append(min(ranked)[-1] if ranked else Copy((), logged, direction))
    return found


def as_logged(tensor: str) -> str:
    """What is left of a name in the first line of a message."""
    return re.split(r"[\r\n]", without_colour(tensor))[0]


def spelt(scope: Scope) -> str:
    return " > ".join(scope)
