"""Finds which nodes of a failed graph are at fault, and whether the CPU provider ran them."""

import re
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

import onnx

from epcheck.checks.outcomes import ModelFailure
from epcheck.diagnose.rerunner import Rerunner
from epcheck.errors import EvaluationError
from epcheck.execution.executor import SessionRequest
from epcheck.model.exposure import ExposedGraph
from epcheck.model.operators import qualified
from epcheck.records.messages import CPU
from epcheck.records.observations import SessionRecord, WorkerFailure

_FAILED_NODE = re.compile(r"while running (\w+) node")


@dataclass(frozen=True)
class FaultyNodes:
    """The nodes that a failure is traced to."""

    operators: tuple[str, ...] = ()
    """Their operators, with the domains. Empty if the nodes aren't known."""
    on_cpu: bool = False
    """True if each of them is known to have run on the CPU, beside nodes of the provider."""


def trace(rerunner: Rerunner, failure: ModelFailure) -> FaultyNodes:
    """Traces an error by its text, and a mismatch by judging each node on its own inputs."""
    if failure.record.failure:
        return _named_by_error(failure, failure.record.failure)
    if failure.verdict.kind != "mismatch" or failure.step is None:
        return FaultyNodes()
    try:
        return _wrong_on_their_own_inputs(rerunner, failure, failure.step)
    except EvaluationError:
        return FaultyNodes()


def _named_by_error(failure: ModelFailure, error: WorkerFailure) -> FaultyNodes:
    # An error in a subgraph names the If or Loop first, and the node inside it last.
    op_types = _FAILED_NODE.findall(error.message)[-1:]
    names = {use.name for use in failure.model.operators if use.name.split(".")[-1] in op_types}
    placement = failure.record.placement
    ops = placement.ops if placement else {}
    providers = {provider for provider in ops if set(op_types) & set(ops[provider])}
    return FaultyNodes(tuple(sorted(names)), providers == {CPU})


def _wrong_on_their_own_inputs(rerunner: Rerunner, failure: ModelFailure, step: int) -> FaultyNodes:
    graph = ExposedGraph(failure.model)
    if len(graph.proto.graph.node) < 2:
        return FaultyNodes()
    record = _run_exposed(rerunner, failure, graph, step)
    if record is None or record.failure:
        return FaultyNodes()
    outputs = record.runs[step].outputs
    comparisons = rerunner.judge_nodes(failure.model, failure.steps[step], outputs)
    wrong = (name for name, comparison in comparisons.items() if comparison.difference)
    nodes = [graph.node_of(name) for name in wrong if name in graph.computed]
    cpu_nodes = record.placement.cpu_nodes if record.placement else ()
    return FaultyNodes(
        tuple(sorted({qualified(node.op_type, node.domain) for node in nodes})),
        bool(nodes) and all(_name_of(node) in cpu_nodes for node in nodes),
    )


def _run_exposed(
    rerunner: Rerunner, failure: ModelFailure, graph: ExposedGraph, step: int
) -> SessionRecord | None:
    """Runs a copy up to `step`. It outputs the inner tensors, and its nodes all have names."""
    folder = Path(tempfile.mkdtemp(dir=rerunner.scratch))
    try:
        model = graph.save(folder)
        proto = onnx.load(model.path, load_external_data=False)
        for node in proto.graph.node:
            node.name = _name_of(node)
        onnx.save(proto, model.path)
        return rerunner.observe(SessionRequest(model, failure.steps[: step + 1], "run"))
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _name_of(node: onnx.NodeProto) -> str:
    return node.name or f"making {' '.join(node.output)}"
