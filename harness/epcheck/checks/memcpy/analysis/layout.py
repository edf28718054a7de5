"""Gets the graph that ONNX Runtime inserted the copies into, and each node's provider."""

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
from epcheck.model.graph import nested_nodes
from epcheck.records.copies import Copies, Copy, NodeKey, SessionLog
from epcheck.records.messages import CPU

_RECASTER = "CastFloat16Transformer"


class MiscountError(Exception):
    """The graph has other copies than its log tells of."""


@dataclass(frozen=True)
class GraphPlacement:
    proto: onnx.ModelProto
    """With no Memcpy node."""
    log: SessionLog
    providers: dict[NodeKey, str | None]
    """None where nodes of one type and name have several."""
    compiled: frozenset[NodeKey] = frozenset()
    exact: bool = True
    """False if the session went on to rewrite the graph in ways that can't be seen."""
    inserted: list[Copy] | None = None
    """None where only the log tells of them."""
    host_ends: set[graphs.HostEnd] = field(default_factory=set)


def find(
    files: ProbeFiles, sessions: ProbeSessions, copies: Copies, provider: str
) -> GraphPlacement:
    """From the optimized graph, unless it has compiled nodes, which forbid saving it."""
    path = files.model.path
    if not sessions.free_to_repeat:
        return _of_compiled(files, sessions, path, copies.log, provider)
    if len(copies.log.placed) > 1 and files.editable and graphs.name_nodes(files.outline):
        named = files.whole()
        graphs.name_nodes(named)
        path = files.write(named)
    if not _has_compiled_nodes(copies.log, sessions.compiles, provider):
        # The named model holds all its weights, which some releases refuse where both sides read
        # one. And a vendor's provider may turn out to compile.
        for each in dict.fromkeys([path, files.model.path]):
            with contextlib.suppress(SessionRefusedError):
                return _of_saved(files, sessions, each, copies)
    # TensorRT may split a graph in another way once its nodes have names.
    if path != files.model.path and (again := sessions.copies(path)) and again == copies:
        return _of_compiled(files, sessions, path, again.log, provider)
    return _of_compiled(files, sessions, files.model.path, copies.log, provider)


def _has_compiled_nodes(log: SessionLog, compiles: bool, provider: str) -> bool:
    listed = log.placed.get(provider)
    return listed is not None and (compiles or any(_is_partition(k, provider) for k in listed))


def _is_partition(key: NodeKey, provider: str) -> bool:
    return key[1].startswith(f"{provider}_")


def _of_saved(
    files: ProbeFiles, sessions: ProbeSessions, path: Path, copies: Copies
) -> GraphPlacement:
    saved = files.new_path()
    again = sessions.copies(path, saved)
    if again is None or again != copies:
        raise NoSessionError("a second session of the model got other copies")
    log = again.log
    proto = onnx.load(saved, load_external_data=False)
    inserted, host_ends = graphs.take_out_copies(proto.graph)
    if Counter(copy.direction for copy in inserted) != Counter(way for way, _ in log.added):
        raise MiscountError(
            f"the graph has {len(inserted)} Memcpy nodes, and the log tells of {copies.total}"
        )
    listed = _listed(log)
    only = next(iter(log.placed)) if len(log.placed) == 1 else None
    providers = {key: only or _one(listed[key]) for key in _keys(proto)}
    return GraphPlacement(proto, log, providers, inserted=inserted, host_ends=host_ends)


def _of_compiled(
    files: ProbeFiles, sessions: ProbeSessions, path: Path, log: SessionLog, provider: str
) -> GraphPlacement:
    """A node that was offered to the providers, and that none of them lists, is in a partition."""
    saved = files.new_path()
    rewrites = sessions.save_unpartitioned(path, saved)
    # On the CPU alone, a float16 graph is so recast that the model as written is the better guide.
    recast = _RECASTER in rewrites
    proto = onnx.load(path if recast else saved, format="protobuf", load_external_data=False)
    offered, listed = _keys(proto), _listed(log)
    providers: dict[NodeKey, str | None] = {}
    for key, count in offered.items():
        if listed[key]:
            providers[key] = _one(listed[key]) if len(listed[key]) == count else None
        elif key in log.without_kernel or key[1] in log.kept_on_cpu:
            providers[key] = CPU  # and fused with others afterwards
    compiled = frozenset(offered.keys() - providers.keys())
    strangers = [k for k, by in listed.items() if by and k not in offered and by[0] != provider]
    # With no list at all, nothing shows whether the provider compiled the nodes or has kernels.
    seen_to_compile = _has_compiled_nodes(log, sessions.compiles, provider)
    exact = seen_to_compile and not (strangers or recast) and rewrites == log.rewrites
    return GraphPlacement(
        proto, log, providers | dict.fromkeys(compiled, provider), compiled, exact
    )


def _keys(proto: onnx.ModelProto) -> Counter[NodeKey]:
    return Counter((node.op_type, node.name) for node in nested_nodes(proto.graph.node))


def _listed(log: SessionLog) -> dict[NodeKey, list[str]]:
    listed: dict[NodeKey, list[str]] = defaultdict(list)
    for provider, keys in log.placed.items():
        for key in keys:
            listed[key].append(provider)
    return listed


def _one(providers: list[str]) -> str | None:
    return providers[0] if len(set(providers)) == 1 else None
