"""Kernels for the operators whose weights are in one of ggml's simple block formats.

A block is a float16 scale and then its codes. The formats with nested scales aren't implemented.
"""

from collections.abc import Callable, Sequence

import numpy as np
import onnx

from epcheck.oracle.float_types import Array, DType
from epcheck.oracle.kernels.attention.operands import Operand, projected, tracking_kernel
from epcheck.oracle.kernels.kernel import Kernel, Node, Roundoffs, Values
from epcheck.oracle.kernels.products import remembered

_IQ4_LEVELS = np.array([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113])


def _nibbles(codes: Array) -> Array:
    """The low halves of a block's bytes, and then the high halves."""
    return np.hstack([codes & 15, codes >> 4]).astype(int)


def _five_bits(codes: Array) -> Array:
    """The first four bytes have the highest bit of each code."""
    highest = np.unpackbits(codes[:, :4], 1, bitorder="little")
    return np.asarray(_nibbles(codes[:, 4:]) + 16 * highest)


def _two_bits(codes: Array) -> Array:
    return (codes[..., None] >> np.arange(0, 8, 2) & 3).reshape(len(codes), -1)


_FORMATS: dict[int, tuple[int, Callable[[Array], Array]]] = {
    1: (2, lambda codes: np.ones(1)),  # F16
    2: (18, lambda codes: _nibbles(codes) - 8),  # Q4_0
    6: (22, lambda codes: _five_bits(codes) - 16),  # Q5_0
    8: (34, lambda codes: codes.view(np.int8)),  # Q8_0
    20: (18, lambda codes: _IQ4_LEVELS[_nibbles(codes)]),  # IQ4_NL
    42: (18, lambda codes: _two_bits(codes) - 1),  # Q2_0
}
"""By `packed_type`: a block's size in bytes, and the function from its codes to its levels."""


@remembered
def _rows(node: Node, packed: Array) -> Array:
    """The weights, with `K` in each row."""
    if node.attributes["packed_type"] not in _FORMATS:
        raise NotImplementedError("this format of blocks isn't implemented")
    size, levels = _FORMATS[node.attributes["packed_type"]]
    blocks = packed.reshape(-1, size)
    scales = blocks[:, :2].copy().view("<f2").astype(float)
    return np.asarray(scales * levels(blocks[:, 2:])).reshape(len(packed), node.attributes["K"])


def _gather(node: Node, packed: Array, indices: Array) -> Values:
    """An index out of range gives the first row."""
    return (_rows(node, packed)[np.where((indices >= 0) & (indices < len(packed)), indices, 0)],)


def _gather_errors(node: Node, inputs: Values, outputs: Values, roundoffs: Roundoffs) -> Values:
    return (roundoffs.values * np.abs(outputs[0]),)


def _gathered_type(node: Node, types: Sequence[DType | None]) -> Sequence[DType | None]:
    code = node.attributes.get("output_dtype", onnx.TensorProto.BFLOAT16)
    return (onnx.helper.tensor_dtype_to_np_dtype(code),)


def _matmul(
    node: Node, roundoffs: Roundoffs, a: Array, packed: Array, scale: Array | None = None
) -> list[Operand]:
    if scale is not None:
        raise NotImplementedError("only NVFP4 has a global scale")
    return [projected(a, _rows(node, packed).T, None, roundoffs)]


KERNELS = {
    "GatherPacked": Kernel(
        _gather, "K output_dtype packed_type", errors=_gather_errors, output_types=_gathered_type
    ),
    "MatMulPacked": tracking_kernel(_matmul, "K N packed_type"),
}
