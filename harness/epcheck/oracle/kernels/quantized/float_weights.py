"""Kernels for the products whose weights are 4-bit or 8-bit floats, with a scale for each block."""

import ml_dtypes
import numpy as np

from epcheck.oracle.float_types import Array
from epcheck.oracle.kernels.attention.operands import Operand, projected, require, tracking_kernel
from epcheck.oracle.kernels.kernel import Node, Roundoffs


def _scaled(weights: Array, scales: Array, block_size: int) -> Array:
    """The product's right operand, from weights and scales that have a row for each output."""
    rows, columns = weights.shape
    require(scales.shape == (rows, -(-columns // block_size)), "each block must have a scale")
    factors = np.repeat(scales.astype(float), block_size, 1)[:, :columns]
    return np.asarray(weights.astype(float) * factors).T


def _fp4_product(
    node: Node,
    roundoffs: Roundoffs,
    a: Array,
    packed: Array,
    scales: Array,
    shared_scale: Array,
    input_scale: Array | None = None,
    bias: Array | None = None,
) -> list[Operand]:
    if input_scale is not None:
        raise NotImplementedError("some devices then round the activations to 4 bits")
    codes = np.stack([packed & 15, packed >> 4], 2).reshape(len(packed), -1)
    values, block_size = codes.view(ml_dtypes.float4_e2m1fn), node.attributes.get("block_size", 16)
    weights = _scaled(values, scales.view(ml_dtypes.float8_e4m3fn), block_size)
    return [projected(a, weights * shared_scale.item(), bias, roundoffs)]


def _fp8_product(
    node: Node,
    roundoffs: Roundoffs,
    a: Array,
    values: Array,
    scales: Array,
    input_scale: Array | None = None,
    bias: Array | None = None,
) -> list[Operand]:
    if input_scale is not None:
        raise NotImplementedError("activations in 8 bits aren't implemented")
    weights = _scaled(values, scales, node.attributes.get("block_size", 128))
    return [projected(a, weights, bias, roundoffs)]


KERNELS = {
    "MatMulBlockQuantizedFp4Weight": tracking_kernel(_fp4_product, "block_size"),
    "MatMulBlockQuantizedFp8Weight": tracking_kernel(_fp8_product, "block_size"),
}
