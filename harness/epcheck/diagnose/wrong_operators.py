"""Finds which operators of a failed graph are at fault, for the coverage table and the findings."""

import re
import shutil
import tempfile
from pathlib import Path

from epcheck.checks.outcomes import ModelFailure
from epcheck.diagnose.rerunner import Rerunner
from epcheck.execution.executor import SessionRequest
from epcheck.model.exposure import ExposedGraph
from epcheck.model.operators import qualified

_FAILED_NODE = re.compile(r"while running (\w+) node")


def wrong_operators(rerunner: Rerunner, failure: ModelFailure) -> list[str]:
    """The operators that a failure is traced to, with their domains. Empty if that isn't known."""
    if failure.record.failure:
        op_types = _FAILED_NODE.findall(failure.record.failure.message)
        names = {use.name for use in failure.model.operators}
        # An error in a subgraph names the If or Loop first, and the node inside it last.
        return sorted(name for name in names if name.rpartition(".")[2] in op_types[-1:])
    if failure.verdict.kind != "mismatch" or failure.step is None:
        return []
    return _wrong_on_their_own_inputs(rerunner, failure, failure.step)


def _wrong_on_their_own_inputs(rerunner: Rerunner, failure: ModelFailure, step: int) -> list[str]:
    """Runs a copy with its inner tensors exposed, up to the wrong run, and judges each node."""
    graph = ExposedGraph(failure.model)
    if not graph.inner:
        return []
    steps = failure.steps[: step + 1]
    folder = Path(tempfile.mkdtemp(dir=rerunner.scratch))
    try:
        record = rerunner.observe(SessionRequest(graph.save(folder), steps, "run"))
    finally:
        shutil.rmtree(folder, ignore_errors=True)
    if record is None or record.failure:
        return []
    comparisons = rerunner.judge_nodes(failure.model, steps[step], record.runs[step].outputs)
    wrong = (name for name, comparison in comparisons.items() if comparison.difference)
    nodes = [graph.node_of(name) for name in wrong if name in graph.computed]
    return sorted({qualified(node.op_type, node.domain) for node in nodes})
