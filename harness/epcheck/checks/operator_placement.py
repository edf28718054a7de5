"""Where each operator of a model ran, which is what coverage is counted from."""

from typing import Any

from epcheck.model.types import Model
from epcheck.records.messages import CPU
from epcheck.records.observations import Placement, SessionRecord


def operator_metrics(model: Model, record: SessionRecord | None = None) -> dict[str, Any]:
    """`operators` maps "Add 14 float" to `provider`, `split`, `cpu`, `gone`, or null if unknown."""
    placement = record.placement if record else None
    places = {
        f"{name} {opset} {dtype}": _place(name, model, record, placement)
        if record and placement
        else None
        for name, opset, dtype in model.operators
    }
    named = model.subjects and len(places) > 1
    about = {"subjects": model.subjects if named else (), "settings": model.settings}
    return {"operators": places} | {name: value for name, value in about.items() if value}


def only_neighbours_taken(model: Model, record: SessionRecord) -> str | None:
    """Why a suite's case proves nothing of the operator that it tests, though the provider ran."""
    placement = record.placement
    if not (model.subjects and placement) or record.fell_back:
        return None
    on_cpu = all(_place(name, model, record, placement) == "cpu" for name in model.subjects)
    if not (on_cpu or _became_cpu_nodes(model, placement)):
        return None
    subjects = " and ".join(model.subjects)
    return f"{record.provider} took only the neighbours of {subjects}, which ran on the CPU"


def _became_cpu_nodes(model: Model, placement: Placement) -> bool:
    """Whether the subject was expanded or fused into other operators, which only the CPU took."""
    if placement.taken is None or CPU not in placement.taken:
        return False
    neighbours = set(model.ops) - {name.rpartition(".")[2] for name in model.subjects}
    by_others = {op for name, ops in placement.taken.items() if name != CPU for op in ops}
    return (
        bool(by_others) and by_others <= neighbours and not set(placement.taken[CPU]) <= neighbours
    )


def _place(name: str, model: Model, record: SessionRecord, placement: Placement) -> str:
    if record.provider == CPU:
        return "provider"
    op_type = name.rpartition(".")[2]
    whole = "cpu" if record.fell_back else "split" if placement.nodes.get(CPU) else "provider"
    if placement.taken is None:
        # Only the CPU's nodes are named, and those after its fusions.
        return "cpu" if op_type in placement.ops.get(CPU, ()) else whole
    takers = {provider for provider, ops in placement.taken.items() if op_type in ops}
    if not takers:
        # Folded, fused or expanded before any provider saw it. Only a subject is sure to have
        # become the nodes that did run.
        return whole if name in model.subjects or len(model.operators) == 1 else "gone"
    if record.fell_back:  # it may be given a node that is then folded away
        return "cpu"
    return "provider" if CPU not in takers else "split" if len(takers) > 1 else "cpu"
