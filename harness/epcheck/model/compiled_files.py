"""Reads and moves the files of a model with EPContext nodes."""

from pathlib import Path

import onnx

from epcheck.model.graph import nested_nodes
from epcheck.model.weights import read_structure

COMPILED_NAME = "model_ctx.onnx"
"""Every compiled model has this name, since a provider may tell models apart by name alone."""


def context_nodes(path: Path) -> list[onnx.NodeProto]:
    """The EPContext nodes of the model at `path`. There are none if no model was written."""
    if not path.exists():
        return []
    nodes = nested_nodes(read_structure(path).graph.node)
    return [node for node in nodes if node.op_type == "EPContext"]


def is_embedded(node: onnx.NodeProto) -> bool:
    """True if an EPContext node holds its payload, and not the name of a file."""
    return all(each.i != 0 for each in node.attribute if each.name == "embed_mode")


def signature(path: Path) -> dict[str, list[str]]:
    """The names of a model's outputs and of the inputs that must be fed, in their order."""
    graph = read_structure(path).graph
    weights = {tensor.name for tensor in graph.initializer}
    return {
        "inputs": [value.name for value in graph.input if value.name not in weights],
        "outputs": [value.name for value in graph.output],
    }


def deploy(path: Path, parent: Path) -> Path:
    """Moves a compiled model's folder into `parent`, and returns the model's new path."""
    return path.parent.rename(parent / "deployed") / path.name
