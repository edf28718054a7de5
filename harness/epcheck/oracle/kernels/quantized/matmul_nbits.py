"""The kernel for MatMulNBits: a product with weights of 2, 4 or 8 bits, quantized in blocks."""

import math

import numpy as np

from epcheck.oracle.float_types import Array, magnitude
from epcheck.oracle.kernels.kernel import Kernel, Node, Roundoffs, Values
from epcheck.oracle.kernels.products import remembered
from epcheck.oracle.kernels.quantized.block_errors import INT8_LEVEL, projection_error
from epcheck.oracle.kernels.quantized.packing import PackedMatrix, unpack


def _matmul_nbits(
    node: Node,
    a: Array,
    packed: Array,
    scales: Array,
    zeros: Array | None = None,
    groups: Array | None = None,
    bias: Array | None = None,
) -> tuple[Array]:
    attributes = node.attributes
    if attributes.get("weight_prepacked"):
        raise NotImplementedError("weights in the CUDA provider's own layout")
    if not 0 <= attributes.get("accuracy_level", 0) <= INT8_LEVEL:
        raise ValueError("accuracy_level is not from 0 to 4")
    if a.shape[-1] != attributes["K"]:
        raise ValueError("the last axis of A is not of size K")
    if packed.size:
        y = _matrix(node, packed, scales, zeros, groups).project(_as_rows(a))
    else:  # empty weights stand for a projection that is left out
        y = np.zeros((math.prod(a.shape[:-1]), attributes["N"]))
    if bias is not None:
        y += bias.reshape(attributes["N"])
    return (y.reshape(*a.shape[:-1], attributes["N"]),)


def _errors(node: Node, inputs: Values, outputs: Values, roundoffs: Roundoffs) -> list[Array]:
    a, packed, scales = inputs[:3]
    zeros, groups, bias = [*inputs[3:], None, None, None][:3]
    (y,) = outputs
    if not packed.size:
        return [np.zeros(y.shape)]
    matrix = _matrix(node, packed, scales, zeros, groups)
    product = _as_rows(y if bias is None else y - bias)
    level = node.attributes.get("accuracy_level", 0)
    error = projection_error(_as_rows(a), matrix, product, level, roundoffs).reshape(y.shape)
    if bias is not None:  # the running sum may start from the bias
        error += roundoffs.sums * math.sqrt(matrix.scales.shape[1]) * magnitude(bias)
    return [error]


@remembered
def _matrix(
    node: Node, packed: Array, scales: Array, zeros: Array | None, groups: Array | None
) -> PackedMatrix:
    """The node's weights. Older models have the same bytes and scales in flatter shapes."""
    attributes = node.attributes
    rows, columns = attributes["N"], attributes["K"]
    bits, block_size = attributes.get("bits", 4), attributes["block_size"]
    blocks = -(-columns // block_size)
    packed = packed.reshape(rows, blocks, block_size * bits // 8)
    if zeros is not None:
        if zeros.dtype == np.uint8:
            zeros = unpack(zeros.reshape(rows, -(-blocks * bits // 8)), bits)[:, :blocks]
        zeros = zeros.reshape(rows, blocks)
    if groups is not None:
        groups = groups[:columns]
        if groups.shape != (columns,) or groups.min() < 0 or groups.max() >= blocks:
            raise ValueError("g_idx doesn't name a block for each of the K columns")
    return PackedMatrix(packed, bits, columns, scales.reshape(rows, blocks), zeros, groups)


def _as_rows(x: Array) -> Array:
    return x.reshape(-1, x.shape[-1])


KERNELS = {
    "MatMulNBits": Kernel(
        _matmul_nbits, "K N bits block_size accuracy_level weight_prepacked", errors=_errors
    )
}
