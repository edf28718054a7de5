"""Works out where each operator of a model ran. Operator coverage is counted from that.

A suite's case tests one or more operators, its *subjects*. Its other nodes are their *neighbours*.
"""

import math
from typing import Any

from epcheck.checks.metrics import OperatorPlace, SessionMetrics
from epcheck.model.graph import nested_nodes, tensors
from epcheck.model.types import Model
from epcheck.model.weights import read_structure
from epcheck.records.messages import CPU
from epcheck.records.observations import Placement, SessionRecord


def operator_metrics(model: Model, record: SessionRecord | None = None) -> dict[str, Any]:
    """The metrics for coverage. Without a record, each operator's place is unknown."""
    places = {
        f"{name} {opset} {dtype}": _place(name, model, record) if record else None
        for name, opset, dtype in model.operators
    }
    metrics = SessionMetrics(operators=places)
    if model.subjects and len(places) > 1:
        metrics.subjects = model.subjects
    if model.settings:
        metrics.settings = model.settings
    activities = record.driver if record else ()
    if uncertain := {name for each in activities for name in each.uncertain_operators}:
        metrics.uncertain_placement = sorted(uncertain)
    return metrics.as_dict()


def size_metrics(model: Model) -> dict[str, Any]:
    """The size of a failed case, by which a finding picks its smallest."""
    proto = read_structure(model.path)
    feeds = (value for step in model.stored for value in step.feeds.values())
    elements = sum(getattr(value, "size", 1) for value in feeds)
    elements *= model.repetition.times if model.repetition else 1
    elements += sum(math.prod(tensor.dims) for tensor in tensors(proto))
    nodes = sum(1 for _ in nested_nodes(proto.graph.node))
    return SessionMetrics(node_count=nodes, element_count=elements).as_dict()


def why_subject_is_untested(model: Model, record: SessionRecord) -> str | None:
    """A message, if the provider took nodes of a suite's case but left its subjects to the CPU."""
    placement = record.placement
    if not (model.subjects and placement) or record.fell_back:
        return None
    on_cpu = all(_place(name, model, record) == "cpu" for name in model.subjects)
    if not (on_cpu or _subject_became_cpu_nodes(model, placement)):
        return None
    subjects = " and ".join(model.subjects)
    return f"{record.provider} took only the neighbours of {subjects}, which ran on the CPU"


def _subject_became_cpu_nodes(model: Model, placement: Placement) -> bool:
    """True if the subject was expanded or fused into other operators, which only the CPU took."""
    if placement.taken is None or CPU not in placement.taken:
        return False
    neighbours = set(model.ops) - {name.rpartition(".")[2] for name in model.subjects}
    on_cpu = set(placement.taken[CPU])
    off_cpu = {op for name, ops in placement.taken.items() if name != CPU for op in ops}
    return bool(off_cpu) and off_cpu <= neighbours and not on_cpu <= neighbours


def _place(name: str, model: Model, record: SessionRecord) -> OperatorPlace | None:
    """Where the nodes of one operator ran. `name` may begin with a domain."""
    placement = record.placement
    if placement is None:
        return None
    if record.provider == CPU:
        return "provider"
    op_type = name.rpartition(".")[2]
    graph_place: OperatorPlace = "split" if placement.nodes.get(CPU) else "provider"
    if record.fell_back:
        graph_place = "cpu"
    if placement.taken is None:
        # This release names only the CPU's nodes, and only after it has fused them.
        return "cpu" if op_type in placement.ops.get(CPU, ()) else graph_place
    providers = {provider for provider, ops in placement.taken.items() if op_type in ops}
    if not providers:
        # The operator was folded, fused or expanded before any provider saw it. Only a subject is
        # sure to have become the nodes that did run, and only if some of those are new.
        given = {op for ops in placement.taken.values() for op in ops}
        if graph_place == "provider" and given <= set(model.ops):
            return "gone"
        return graph_place if name in model.subjects or len(model.operators) == 1 else "gone"
    # A provider that ran nothing may still have been given a node that was then folded away.
    if record.fell_back or providers == {CPU}:
        return "cpu"
    return "split" if CPU in providers else "provider"
