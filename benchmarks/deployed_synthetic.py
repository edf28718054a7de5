"""Writes an int4 model of any size: a stack of a transformer's feed-forward blocks."""

from pathlib import Path

import numpy as np
import onnx
from onnx import GraphProto, TensorProto, helper, numpy_helper

BLOCK_SIZE = 32
EXPANSION = 4


def write_stack(path: Path, width: int, layers: int) -> None:
    """Writes a seeded model of `2 * EXPANSION * width**2 * layers` weights, as external data."""
    random = np.random.default_rng(0)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(GraphProto(name="stack"), opset_imports=opsets, ir_version=10)
    graph = model.graph

    def add(operator: str, *inputs: str) -> str:
        name = f"{operator}_{len(graph.node)}"
        graph.node.append(helper.make_node(operator, inputs, [name], name))
        return name

    def add_product(source: str, k: int, n: int) -> str:
        name = f"MatMulNBits_{len(graph.node)}"
        packed = random.integers(0, 256, (n, k // BLOCK_SIZE, BLOCK_SIZE // 2), np.uint8)
        # Scales of both signs cancel the mean of the weights, which is not their zero point.
        scales = random.normal(0, 0.2 / k**0.5, packed.shape[:2]).astype(np.float32)
        graph.initializer.append(numpy_helper.from_array(packed, f"{name}_weights"))
        graph.initializer.append(numpy_helper.from_array(scales, f"{name}_scales"))
        inputs = [source, f"{name}_weights", f"{name}_scales"]
        node = helper.make_node("MatMulNBits", inputs, [name], name, domain="com.microsoft")
        attributes = {"K": k, "N": n, "bits": 4, "block_size": BLOCK_SIZE, "accuracy_level": 4}
        node.attribute.extend(helper.make_attribute(*item) for item in attributes.items())
        graph.node.append(node)
        return name

    graph.initializer.append(numpy_helper.from_array(np.ones(width, np.float32), "gain"))
    hidden = "x"
    for _ in range(layers):
        wide = add_product(add("LayerNormalization", hidden, "gain"), width, EXPANSION * width)
        activated = add("Mul", wide, add("Sigmoid", wide))
        hidden = add("Add", hidden, add_product(activated, EXPANSION * width, width))
    shape: list[str | int] = ["batch_size", "sequence_length", width]
    graph.input.append(helper.make_tensor_value_info("x", TensorProto.FLOAT, shape))
    graph.output.append(helper.make_tensor_value_info(hidden, TensorProto.FLOAT, shape))
    onnx.save(model, path, save_as_external_data=True, location=f"{path.name}.data")
