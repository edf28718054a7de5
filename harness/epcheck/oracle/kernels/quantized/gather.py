"""The kernel for GatherBlockQuantized, which dequantizes only the slices that it gathers."""

import numpy as np

from epcheck.oracle.float_types import Array, is_integer, magnitude
from epcheck.oracle.kernels.kernel import Kernel, Node, Roundoffs, Values
from epcheck.oracle.kernels.quantized.packing import unpack


def _gather_block_quantized(node: Node, *inputs: Array) -> tuple[Array]:
    codes, zeros, scales = _gathered(node, *inputs)
    return (np.asarray((codes - zeros) * scales),)


def _errors(node: Node, inputs: Values, outputs: Values, roundoffs: Roundoffs) -> list[Array]:
    """A provider may compute `code * scale - zero * scale`."""
    _, zeros, scales = _gathered(node, *inputs)
    return [roundoffs.values * (magnitude(outputs[0]) + magnitude(zeros * scales))]


def _gathered(
    node: Node, data: Array, indices: Array, scales: Array, zeros: Array | None = None
) -> tuple[Array, Array | int, Array]:
    """The code, zero point and scale of each element of the output."""
    attributes, axes = node.attributes, range(data.ndim)
    axis = axes[attributes.get("gather_axis", 0)]
    block_axis = axes[attributes.get("quantize_axis", 1)]
    bits, packed = attributes.get("bits", 4), data.dtype == np.uint8
    shape = list(data.shape)
    if packed:
        if axis != 0 or (bits < 8 and axis in (block_axis, data.ndim - 1)):
            raise ValueError("uint8 data is gathered along axis 0, and packed along another")
        shape[-1] = shape[-1] * 8 // bits
    block_size = attributes.get("block_size", 128) or shape[block_axis]
    by_block = list(shape)
    by_block[block_axis] = -(-shape[block_axis] // block_size)
    if not is_integer(data.dtype):  # 8-bit and 4-bit floats may share scales along other axes
        scales = np.broadcast_to(scales, by_block)
    if list(scales.shape) != by_block:
        raise ValueError("the scales don't match the data's blocks")

    flat = indices.ravel().astype(np.int64)
    in_range = (flat >= -shape[axis]) & (flat < shape[axis])
    flat = np.where(in_range, flat, 0) % shape[axis]
    output_shape = (*shape[:axis], *indices.shape, *shape[axis + 1 :])

    def for_each_element(parameters: Array, unpacked: bool = True) -> Array:
        taken = parameters.take(flat // block_size if axis == block_axis else flat, axis)
        if not unpacked:
            taken = unpack(taken, bits)[..., : by_block[-1] if axis < data.ndim - 1 else None]
        if axis != block_axis:
            taken = taken.take(np.arange(shape[block_axis]) // block_size, block_axis)
        return np.asarray(taken, float)

    codes = data.take(flat, axis)
    codes = unpack(codes, bits) if packed else codes.astype(float)
    # An index out of range gives zeros.
    in_range = in_range.reshape(-1, *[1] * (data.ndim - axis - 1))
    scales = np.where(in_range, for_each_element(scales), 0).reshape(output_shape)
    codes = np.where(in_range, codes, 0).reshape(output_shape)
    if zeros is None:
        return codes, 1 << bits - 1 if packed else 0, scales
    return codes, for_each_element(zeros, not packed).reshape(output_shape), scales


KERNELS = {
    "GatherBlockQuantized": Kernel(
        _gather_block_quantized, "bits block_size gather_axis quantize_axis", errors=_errors
    )
}
