"""Shrinks a failing model, and describes the smallest version that was seen to fail."""

from typing import Any

import onnx

from epcheck.checks.outcomes import ModelFailure
from epcheck.diagnose.blame import BlameResult
from epcheck.diagnose.locate import Location, locate
from epcheck.diagnose.rerunner import Rerunner
from epcheck.diagnose.shrink import Shrinker
from epcheck.loading.node_settings import settings_of
from epcheck.model.graph import nested_nodes
from epcheck.model.operators import qualified
from epcheck.model.subgraphs import GraphSlicer

_MAX_SUBJECTS = 4
"""A graph of more operators than this names no cause."""


def can_shrink(blamed: BlameResult) -> bool:
    """True if the fault repeats, and isn't the model's own."""
    return blamed.blame != "model" and blamed.metrics.get("repeats") is not False


def input_elements(failure: ModelFailure) -> int:
    """The number of elements that the largest run is fed."""
    runs = (step.feeds.values() for step in failure.steps)
    return max((sum(getattr(value, "size", 1) for value in run) for run in runs), default=0)


def smallest_graph(rerunner: Rerunner, failure: ModelFailure, blamed: BlameResult) -> ModelFailure:
    """The smallest version of a failure that is found in the rerunner's time."""
    graph = GraphSlicer(onnx.load(failure.model.path))
    location = Location(()) if failure.record.failure else locate(rerunner, failure, graph)
    shrinker = Shrinker(rerunner, failure, blamed)
    shrinker.shrink(graph, location)
    return shrinker.best


def describe(smallest: ModelFailure, output: str | None) -> tuple[str, dict[str, Any]]:
    """A line and metrics for the result whose wrong `output`, if any, led to this smallest graph.

    The graph's operators become the result's subjects, by which findings and coverage go.
    """
    proto = onnx.load(smallest.model.path)
    nodes = [qualified(node.op_type, node.domain) for node in nested_nodes(proto.graph.node)]
    elements, runs = input_elements(smallest), len(smallest.steps)
    metrics: dict[str, Any] = {"smallest": {"nodes": nodes, "elements": elements, "runs": runs}}
    # Shrinking a body leaves Identity nodes where the others were.
    subjects = sorted(set(nodes) - {"Identity"} or nodes)
    if len(subjects) <= _MAX_SUBJECTS:
        metrics["subjects"] = subjects
    if len(nodes) == 1:
        settings = settings_of(proto, subjects, smallest.steps[0].feeds)
        of_wrong_output = settings.get(smallest.output or "")
        metrics["settings"] = {output: of_wrong_output} if output and of_wrong_output else settings
    size = f"elements fed: {elements:,}; runs: {runs}"
    return f"smallest graph: {', '.join(nodes)} ({size})", metrics
