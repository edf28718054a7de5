"""Recovers the graph that ONNX Runtime inserted the Memcpy nodes into, and each node's provider.

The best source is the optimized graph, which a second session saves. A graph with compiled nodes
can't be saved, so there the graph from before partitioning is matched against the log.
"""

import contextlib
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import onnx

from epcheck.checks.memcpy.analysis import graphs
from epcheck.checks.memcpy.analysis.sessions import (
    NoSessionError,
    ProbeFiles,
    ProbeSessions,
    SessionRefusedError,
)
from epcheck.model.graph import nested_nodes, respell_standard_domain
from epcheck.records.copies import Copies, Copy, NodeKey, SessionLog
from epcheck.records.messages import CPU

_FLOAT16_PASS = "CastFloat16Transformer"


class MiscountError(Exception):
    """The optimized graph has other Memcpy nodes than the session's log lists."""


@dataclass(frozen=True)
class GraphPlacement:
    """A model as it was just before the Memcpy nodes were inserted, and where its nodes ran."""

    proto: onnx.ModelProto
    log: SessionLog
    providers: dict[NodeKey, str | None]
    """Each node's provider. None where nodes of one type and name are on several."""
    compiled: frozenset[NodeKey] = frozenset()
    """The nodes that became part of a compiled partition."""
    exact: bool = True
    """False if the session went on to rewrite the graph in ways that can't be seen."""
    inserted: list[Copy] | None = None
    """The Memcpy nodes of the optimized graph. None if that could not be saved."""
    host_reads: set[graphs.HostRead] = field(default_factory=set)


def find_placement(
    files: ProbeFiles, sessions: ProbeSessions, copies: Copies, provider: str
) -> GraphPlacement:
    """The placement of the session whose log showed `copies`."""
    path = original = files.model.path
    if not sessions.is_cheap_to_repeat:
        return _from_unpartitioned(files, sessions, original, copies.log, provider)
    # The log tells nodes apart only by name, so use a model in which every name is unique.
    if len(copies.log.placed) > 1 and files.editable and graphs.name_nodes(files.outline):
        named = files.load_with_weights()
        graphs.name_nodes(named)
        path = files.write(named)
    if not _has_compiled_nodes(copies.log, sessions, provider):
        # The named model holds all its weights, which some releases refuse where both sides read
        # one. And a vendor's provider may turn out to compile.
        for candidate in dict.fromkeys([path, original]):
            with contextlib.suppress(SessionRefusedError):
                return _from_optimized(files, sessions, candidate, copies)
    # TensorRT may split a graph in another way once its nodes have names.
    if path != original and (repeated := sessions.copies(path)) and repeated == copies:
        return _from_unpartitioned(files, sessions, path, repeated.log, provider)
    return _from_unpartitioned(files, sessions, original, copies.log, provider)


def _has_compiled_nodes(log: SessionLog, sessions: ProbeSessions, provider: str) -> bool:
    """True if the provider took nodes and compiles, or has a partition, which bears its name."""
    keys = log.placed.get(provider)
    if keys is None:
        return False
    return sessions.provider_compiles or any(name.startswith(f"{provider}_") for _, name in keys)


def _from_optimized(
    files: ProbeFiles, sessions: ProbeSessions, path: Path, copies: Copies
) -> GraphPlacement:
    """Reads the placement from the graph that a second session saves, with its Memcpy nodes."""
    saved = files.new_path()
    repeated = sessions.copies(path, saved)
    if repeated is None or repeated != copies:
        raise NoSessionError("a second session of the model got other copies")
    log = repeated.log
    proto = respell_standard_domain(onnx.load(saved, load_external_data=False))
    inserted, host_reads = graphs.remove_copies(proto.graph)
    logged = Counter(direction for direction, _ in log.added)
    if Counter(copy.direction for copy in inserted) != logged:
        raise MiscountError(
            f"the graph has {len(inserted)} Memcpy nodes, but the log lists {copies.total}"
        )
    listed = _providers_in_log(log)
    # The log lists no nodes where one provider has them all.
    only_provider = next(iter(log.placed)) if len(log.placed) == 1 else None
    providers = {key: only_provider or _if_unanimous(listed[key]) for key in _count_nodes(proto)}
    return GraphPlacement(proto, log, providers, inserted=inserted, host_reads=host_reads)


def _from_unpartitioned(
    files: ProbeFiles, sessions: ProbeSessions, path: Path, log: SessionLog, provider: str
) -> GraphPlacement:
    """Matches the graph as it was before partitioning against the log.

    A node that the log lists under no provider is taken to be in a compiled partition.
    """
    saved = files.new_path()
    rewrites = sessions.save_unpartitioned(path, saved)
    # A CPU-only session casts a float16 graph throughout, so then use the model as written.
    recast = _FLOAT16_PASS in rewrites
    proto = onnx.load(path if recast else saved, format="protobuf", load_external_data=False)
    respell_standard_domain(proto)
    in_graph, listed = _count_nodes(proto), _providers_in_log(log)
    has_new_nodes = any(
        key not in in_graph and names[0] != provider for key, names in listed.items()
    )
    providers: dict[NodeKey, str | None] = {}
    for key, count in in_graph.items():
        if listed[key]:
            providers[key] = _if_unanimous(listed[key]) if len(listed[key]) == count else None
        elif key in log.without_kernel or key[1] in log.kept_on_cpu:
            providers[key] = CPU  # and fused with others afterwards
    compiled = frozenset(in_graph.keys() - providers.keys())
    providers |= dict.fromkeys(compiled, provider)
    was_rewritten = has_new_nodes or recast or rewrites != log.rewrites
    # With no list at all, nothing shows whether the provider compiled the nodes or has kernels.
    exact = _has_compiled_nodes(log, sessions, provider) and not was_rewritten
    return GraphPlacement(proto, log, providers, compiled, exact)


def _count_nodes(proto: onnx.ModelProto) -> Counter[NodeKey]:
    return Counter((node.op_type, node.name) for node in nested_nodes(proto.graph.node))


def _providers_in_log(log: SessionLog) -> dict[NodeKey, list[str]]:
    """For each operator and name, the provider of each such node that the log lists."""
    listed: dict[NodeKey, list[str]] = defaultdict(list)
    for provider, keys in log.placed.items():
        for key in keys:
            listed[key].append(provider)
    return listed


def _if_unanimous(providers: list[str]) -> str | None:
    return providers[0] if len(set(providers)) == 1 else None
