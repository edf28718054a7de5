"""Reads the list attributes of `ai.onnx.ml`, which come as numbers, strings or tensors."""

from typing import Any

import numpy as np
import onnx

from epcheck.oracle.float_types import Array
from epcheck.oracle.kernels.kernel import Node


def listed(node: Node, *names: str) -> Array:
    """The first of these attributes that the node sets, as a vector. It is empty if there is none.

    A list of floats becomes float32, and a list of strings becomes an array of objects.
    """
    value: Any = next((node.attributes[name] for name in names if name in node.attributes), [])
    if isinstance(value, onnx.TensorProto):
        return np.asarray(onnx.numpy_helper.to_array(value)).ravel()
    items = value if isinstance(value, list) else [value]
    if not items or isinstance(items[0], float):
        return np.array(items, np.float32)
    if isinstance(items[0], int):
        return np.array(items, np.int64)
    return np.array([item.decode() if isinstance(item, bytes) else item for item in items], object)


def floats(node: Node, *names: str) -> Array:
    """Like `listed`, but in float64."""
    return listed(node, *names).astype(np.float64)


def class_labels(node: Node) -> Array:
    return listed(node, "classlabels_strings", "classlabels_int64s", "classlabels_ints")
