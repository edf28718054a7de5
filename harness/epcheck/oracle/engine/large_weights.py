"""Evaluates the nodes that usually have the largest weights, without reading those as a whole.

In float64 a weight takes twice its size, and estimating a product's error copies it once more. So a
Gather gets only the rows that it picks, and a matrix product is computed in blocks of columns.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import onnx

from epcheck.model.weights import read_block, read_tensor
from epcheck.oracle.engine.evaluations import FAILED, Value
from epcheck.oracle.engine.operator import Operator
from epcheck.oracle.float_types import Array, is_real

Reader = Callable[[], Array]
"""Reads a weight, or a part of one."""

_BLOCK_ELEMENTS = 1 << 21
_MIN_BLOCK_SIDE = 256
"""Narrower blocks would take too many reads, and be slow to multiply."""


class LargeWeights:
    """A graph's `weights` that no input overrides, whose files are in `folder`."""

    def __init__(self, weights: Mapping[str, onnx.TensorProto], folder: Path) -> None:
        self._weights, self._folder = weights, folder
        self.blocks: dict[str, Reader] = {}
        """The new weights, by name, of the nodes that `in_blocks` has made."""

    def picked_rows(self, op: Operator, indices: Value) -> tuple[Array, Value] | None:
        """The rows that any evaluation of a Gather picks, and the indices into those rows.

        Returns None if the node needs its whole table, or has an invalid index.
        """
        table = self._floats_in_a_file(op.inputs[0])
        if table is None or not table.dims or op.attributes.get("axis", 0) != 0:
            return None
        distinct, count = {id(x): x for x in indices.variants}, table.dims[0]
        if any(x is FAILED or not _are_valid(x, count) for x in distinct.values()):
            return None
        positive = {key: x.astype(np.int64) % count for key, x in distinct.items()}
        rows = np.unique(np.concatenate([x.ravel() for x in positive.values()]))
        moved = {key: np.asarray(rows.searchsorted(x)) for key, x in positive.items()}
        picked = read_block(table, self._folder, rows.tolist()).reshape(len(rows), *table.dims[1:])
        variants = [moved[id(x)] for x in indices.variants]
        return picked, replace(indices, variants=variants, dtype=rows.dtype)

    def in_blocks(self, op: Operator) -> list[Operator]:
        """For a product with a large matrix, one for each block and a Concat. Else just `op`."""
        if op.name not in ("MatMul", "Gemm") or len(op.inputs) < 2 or len(op.outputs) != 1:
            return [op]
        matrix, biases = self._floats_in_a_file(op.inputs[1]), list(filter(None, op.inputs[2:]))
        if matrix is None or len(matrix.dims) != 2 or any(b not in self._weights for b in biases):
            return [op]
        terms, columns = matrix.dims[::-1] if op.attributes.get("transB") else matrix.dims
        if terms < _MIN_BLOCK_SIDE:
            return [op]
        width = max(_BLOCK_ELEMENTS // terms, _MIN_BLOCK_SIDE)
        if columns <= 2 * width:
            return [op]
        blocks = [range(columns)[start : start + width] for start in range(0, columns, width)]
        products = [self._product(op, block, columns) for block in blocks]
        names = [product.outputs[0] for product in products]
        concat = onnx.helper.make_node("Concat", names, op.outputs, op.node.name, axis=-1)
        return [*products, Operator(concat, {"": 13})]

    def _product(self, op: Operator, block: range, columns: int) -> Operator:
        """A copy of the node that computes one block of its output's columns."""
        node = onnx.NodeProto()
        node.CopyFrom(op.node)
        node.output[0] = name = f"{op.outputs[0]}, from column {block.start}"
        matrix, part = self._weights[op.inputs[1]], slice(block.start, block.stop)
        place = (block,) if op.attributes.get("transB") else (range(matrix.dims[0]), part)
        node.input[1] = f"the matrix of {name}"
        self.blocks[node.input[1]] = partial(read_block, matrix, self._folder, *place)
        bias = self._weights.get(op.inputs[2]) if len(op.inputs) > 2 else None
        if bias is not None and bias.dims[-1:] == [columns]:  # any other bias broadcasts
            node.input[2] = f"the bias of {name}"
            self.blocks[node.input[2]] = lambda: read_tensor(bias, self._folder)[..., part]
        return Operator(node, op.opsets)

    def _floats_in_a_file(self, name: str) -> onnx.TensorProto | None:
        """The weight of this name, if `read_block` can read it."""
        weight = self._weights.get(name)
        if weight is None or weight.data_location != onnx.TensorProto.EXTERNAL:
            return None
        return weight if is_real(onnx.helper.tensor_dtype_to_np_dtype(weight.data_type)) else None


def _are_valid(indices: Array, count: int) -> bool:
    if not isinstance(indices, np.ndarray) or indices.dtype.kind != "i" or not indices.size:
        return False
    return -count <= int(indices.min()) and int(indices.max()) < count
