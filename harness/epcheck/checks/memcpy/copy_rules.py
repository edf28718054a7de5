"""Predicts the Memcpy nodes that ONNX Runtime inserts, from the placement of the nodes alone.

There are two sides, host and device, whatever the providers: TensorRT and CUDA share one device's
memory, as do MIGraphX and ROCm. The rules apply to each graph and subgraph on its own.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Literal

from epcheck.processes.native_log import without_colour
from epcheck.records.copies import Copy, Direction, Memory, PlacedGraph, Prediction, Scope

_IN_WORDS = {"to_host": "to the host", "from_host": "from the host"}


@dataclass(frozen=True)
class ExpectedCopy:
    """The copy that the rules call for, for one tensor."""

    origin: Literal["node", "initializer", "outside"]
    """Where the tensor comes from. `outside` is a graph input, or a value of an outer graph."""
    allowed: frozenset[Direction | None] = frozenset([None])
    """None is for no copy. There are several where it isn't known which side a kernel uses."""


def compare(main: PlacedGraph, inserted: Iterable[Copy], exact: bool = True) -> Prediction:
    """Predicts the graph's copies, and lists the rules that the `inserted` ones break.

    If `exact` is false, the graph may not be the one that got the copies. A tensor that breaks a
    rule is then only undecided.
    """
    by_tensor = _expected_copies(main)
    actual: dict[tuple[Scope, str], list[Direction]] = defaultdict(list)
    for copy in inserted:
        actual[copy.scope, copy.tensor].append(copy.direction)
    copies, undecided, violations = [], [], []
    for scope, tensor in {**by_tensor, **actual}:
        expected = by_tensor.get((scope, tensor), ExpectedCopy("node"))
        broken = _broken_rule(expected, actual[scope, tensor], scope)
        if broken and exact:
            where = f" in {scope_path(scope)}" if scope else ""
            violations.append(f"{tensor!r}{where} {broken}")
        if len(expected.allowed) > 1 or (broken and not exact):
            undecided.append(tensor)
        else:
            copies += [
                Copy(scope, tensor, direction) for direction in expected.allowed if direction
            ]
    return Prediction(tuple(copies), tuple(undecided), tuple(violations))


def locate(main: PlacedGraph, logged: Iterable[tuple[Direction, str]]) -> list[Copy]:
    """Finds the subgraph of each copy in the log, which gives only a direction and a tensor's name.

    Where subgraphs share the name, this prefers one that allows the copy and doesn't have it yet.
    """
    by_name: dict[str, list[tuple[Scope, str, ExpectedCopy]]] = defaultdict(list)
    for (scope, tensor), expected in _expected_copies(main).items():
        logged_name = re.split(r"[\r\n]", without_colour(tensor))[0]  # all that the log keeps
        by_name[logged_name].append((scope, tensor, expected))
    copies: list[Copy] = []
    for direction, name in logged:
        ranks = {}
        for scope, tensor, expected in by_name[name]:
            copy = Copy(scope, tensor, direction)
            ranks[copy] = (direction not in expected.allowed, copy in copies, len(expected.allowed))
        copies.append(min(ranks, key=ranks.__getitem__, default=Copy((), name, direction)))
    return copies


def scope_path(scope: Scope) -> str:
    """Names a subgraph for messages, as in `Loop(y).body > If(z).then_branch`."""
    return " > ".join(scope)


def _expected_copies(main: PlacedGraph) -> dict[tuple[Scope, str], ExpectedCopy]:
    """The expected copy of each tensor that a node reads or writes, in any subgraph."""
    return {
        (graph.scope, tensor): expected
        for graph in main.nested()
        for tensor, expected in _expected_in_graph(graph)
    }


def _expected_in_graph(graph: PlacedGraph) -> Iterator[tuple[str, ExpectedCopy]]:
    written_in = {port.tensor: port.memory for node in graph.nodes for port in node.writes}
    read_in: dict[str, set[Memory | None]] = defaultdict(set)
    for node in graph.nodes:
        for port in node.reads:
            read_in[port.tensor].add(port.memory)
    for tensor in {**written_in, **read_in}:
        on_host = _may_be_read_in("host", read_in[tensor])
        on_device = _may_be_read_in("device", read_in[tensor])
        allowed: set[Direction | None] = set()
        if tensor in written_in:
            if written_in[tensor] != "device":
                allowed |= {"from_host" if is_read else None for is_read in on_device}
            if written_in[tensor] != "host":
                allowed |= {"to_host" if is_read else None for is_read in on_host}
            yield tensor, ExpectedCopy("node", frozenset(allowed))
        elif tensor in graph.constants:
            yield tensor, ExpectedCopy("initializer")
        else:
            # An input, or a value of an outer graph, even an initializer. If only one side reads
            # it, it is moved there before the graph runs.
            allowed |= {
                "from_host" if all(sides) else None for sides in product(on_host, on_device)
            }
            yield tensor, ExpectedCopy("outside", frozenset(allowed))


def _may_be_read_in(memory: Memory, readers: set[Memory | None]) -> tuple[bool, ...]:
    """The possible answers to whether a tensor is read there. A reader's None is for unknown."""
    if memory in readers:
        return (True,)
    return (False, True) if None in readers else (False,)


def _broken_rule(expected: ExpectedCopy, actual: Sequence[Direction], scope: Scope) -> str | None:
    """Says which rule a tensor's copies break, in words that follow the tensor's name."""
    if len(actual) > 1:
        return f"is copied {len(actual)} times: one copy serves all that read a value"
    got = actual[0] if actual else None
    if got in expected.allowed:
        return None
    needed = next((direction for direction in expected.allowed if direction), None)
    if got and needed:
        return f"is copied {_IN_WORDS[got]}, not {_IN_WORDS[needed]}"
    if expected.origin == "initializer":
        return "is copied: an initializer that both sides read is duplicated instead"
    if expected.origin == "outside":
        what = "a value that enters a subgraph" if scope else "a graph input"
        return f"is {'' if got else 'not '}copied: {what} is copied just when both sides read it"
    if needed:
        return f"is not copied {_IN_WORDS[needed]}, where it is read"
    return "is copied, though it is read only on the side that computes it"
