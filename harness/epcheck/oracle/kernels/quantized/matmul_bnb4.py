"""The kernel for MatMulBnb4: a product with weights in the 4-bit floats of bitsandbytes."""

import numpy as np

from epcheck.oracle.float_types import Array
from epcheck.oracle.kernels.kernel import Kernel, Node, Roundoffs, Values
from epcheck.oracle.kernels.products import product_error, remembered

_FP4_SIZES = np.array([0, 1 / 16, 8, 12, 4, 6, 2, 3]) / 12
# These are the quantiles of the normal distribution in appendix E of arXiv 2305.14314.
_NF4_BELOW_ZERO = [-1, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036]
_NF4_ABOVE_ZERO = [0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1]
_VALUES_BY_TYPE = {
    0: np.concatenate([_FP4_SIZES, -_FP4_SIZES]),
    1: np.array([*_NF4_BELOW_ZERO, 0, *_NF4_ABOVE_ZERO]),
}


def _matmul_bnb4(node: Node, a: Array, packed: Array, scales: Array) -> tuple[Array]:
    return (a @ _weights(node, packed, scales),)


def _errors(node: Node, inputs: Values, outputs: Values, roundoffs: Roundoffs) -> list[Array]:
    return [product_error(inputs[0], _weights(node, *inputs[1:]), roundoffs)]


@remembered
def _weights(node: Node, packed: Array, scales: Array) -> Array:
    """The product's right operand. Its blocks run across rows, and the high bits come first."""
    attributes = node.attributes
    rows, columns, block_size = attributes["N"], attributes["K"], attributes["block_size"]
    blocks = -(-rows * columns // block_size)
    padded = np.pad(packed.ravel(), (0, blocks * block_size // 2 - (rows * columns + 1) // 2))
    each_byte = _VALUES_BY_TYPE[attributes["quant_type"]][np.stack(np.divmod(range(256), 16), 1)]
    weights = each_byte.take(padded, 0).reshape(blocks, block_size)
    weights *= scales.reshape(blocks, 1)
    matrix: Array = weights.ravel()[: rows * columns].reshape(rows, columns)
    return matrix.T if attributes.get("transB", 1) else matrix


KERNELS = {
    "MatMulBnb4": Kernel(
        _matmul_bnb4, "K N block_size quant_type training_mode transB", errors=_errors
    )
}
