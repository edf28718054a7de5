"""Writes the seeded models with which time and memory are measured at large sizes."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

Array = np.ndarray[Any, Any]

_BYTES_PER_FLOAT = 4
_SMALL_WIDTH = 16
_CYCLE = ("MatMul", "Add", "Tanh", "Mul", "Relu", "Sub")
"""The operators that the graphs of many nodes repeat."""


def large_weight(
    folder: Path,
    operator: Literal["MatMul", "Gather"] = "MatMul",
    external: bool = False,
    megabytes: int = 400,
) -> Path:
    """One node with one float32 weight, which is in the model's file or in an `external` one."""
    width = 4000
    rows = megabytes * 10**6 // (_BYTES_PER_FLOAT * width)
    if operator == "MatMul":
        weight = _normal(width, rows) / np.float32(width**0.5)
        node = helper.make_node("MatMul", ["x", "w"], ["y"])
        x, y = _floats("x", "N", width), _floats("y", "N", rows)
    else:
        weight = _normal(rows, width)
        node = helper.make_node("Gather", ["w", "x"], ["y"])
        x, y = (
            helper.make_tensor_value_info("x", TensorProto.INT64, ["N"]),
            _floats("y", "N", width),
        )
    name = f"{operator.lower()}_{megabytes}mb{'_external' if external else ''}"
    return _save(folder / f"{name}.onnx", [node], x, y, {"w": weight}, external)


def large_tensor(folder: Path, megabytes: int = 25) -> Path:
    """A MatMul and elementwise nodes, whose inputs and outputs are all of this size in float32."""
    width = 250
    rows = megabytes * 10**6 // (_BYTES_PER_FLOAT * width)
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["product"]),
        helper.make_node("Add", ["product", "bias"], ["sum"]),
        helper.make_node("Relu", ["sum"], ["positive"]),
        helper.make_node("Mul", ["positive", "x"], ["y"]),
    ]
    weights = {"w": _normal(width, width) / np.float32(width**0.5), "bias": _normal(width)}
    x, y = _floats("x", rows, width), _floats("y", rows, width)
    return _save(folder / f"tensor_{megabytes}mb.onnx", nodes, x, y, weights)


def chain(folder: Path, nodes: int) -> Path:
    """Small nodes, each of which reads the one before."""
    steps = [_small_node(index, f"t{index}", f"t{index + 1}") for index in range(nodes)]
    x, y = _floats("t0", "N", _SMALL_WIDTH), _floats(f"t{nodes}", "N", _SMALL_WIDTH)
    return _save(folder / f"chain_{nodes}.onnx", steps, x, y, _small_weights(steps))


def wide(folder: Path, nodes: int) -> Path:
    """Small nodes that all read the input, and one that joins their outputs."""
    branches = [_small_node(index, "x", f"t{index}") for index in range(nodes - 1)]
    join = helper.make_node("Concat", [node.output[0] for node in branches], ["y"], axis=1)
    x, y = _floats("x", "N", _SMALL_WIDTH), _floats("y", "N", _SMALL_WIDTH * len(branches))
    return _save(folder / f"wide_{nodes}.onnx", [*branches, join], x, y, _small_weights(branches))


def _small_node(index: int, source: str, result: str) -> NodeProto:
    operator = _CYCLE[index % len(_CYCLE)]
    inputs = [source] if operator in ("Tanh", "Relu") else [source, f"w{index}"]
    return helper.make_node(operator, inputs, [result], f"node{index}")


def _small_weights(nodes: Sequence[NodeProto]) -> dict[str, Array]:
    """A weight for each node that takes one, so small that rounding errors die out in a chain."""
    random, weights = np.random.default_rng(0), {}
    for node in nodes:
        shape = (_SMALL_WIDTH,) * (2 if node.op_type == "MatMul" else 1)
        for name in node.input[1:]:
            weights[name] = random.uniform(-0.5, 0.5, shape).astype(np.float32)
    return weights


def _normal(*shape: int) -> Array:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def _floats(name: str, *shape: int | str) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)


def _save(
    path: Path,
    nodes: Sequence[NodeProto],
    x: ValueInfoProto,
    y: ValueInfoProto,
    weights: Mapping[str, Array],
    external: bool = False,
) -> Path:
    tensors = [numpy_helper.from_array(array, name) for name, array in weights.items()]
    graph = helper.make_graph(nodes, path.stem, [x], [y], tensors)
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])
    data = path.with_suffix(".data")
    data.unlink(missing_ok=True)  # onnx would append to it
    onnx.save(model, path, save_as_external_data=external, location=data.name)
    return path
