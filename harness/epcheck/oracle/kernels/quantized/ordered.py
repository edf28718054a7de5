"""Kernels for the int8 operators that store their matrices in one of cuBLASLt's orders.

A tensor keeps the shape of its matrices, in whichever order their elements are stored.
"""

from collections.abc import Sequence

import numpy as np
import onnx

from epcheck.oracle.float_types import Array, DType
from epcheck.oracle.kernels.fused.activations import gelu
from epcheck.oracle.kernels.fused.norms import Normalization
from epcheck.oracle.kernels.kernel import Kernel, Node, Values
from epcheck.oracle.kernels.standard.quantized import to_codes

_BY_COLUMN, _BY_ROW, _BY_32_COLUMNS = range(3)
_INT8 = np.dtype(np.int8)
_EPSILON = float(np.float32(1e-5))


def _stored_positions(shape: tuple[int, ...], order: int) -> Array:
    """For each stored element, its flat position in a tensor that is stored by row."""
    rows, columns = (1, *shape)[-2:]
    panel = {_BY_COLUMN: 1, _BY_ROW: columns, _BY_32_COLUMNS: 32}[order]
    positions = np.arange(np.prod(shape)).reshape(-1, rows, columns // panel, panel)
    return positions.swapaxes(1, 2).reshape(shape)


def _read(codes: Array, scale: Array, order: int) -> Array:
    """The values of the codes, by row."""
    by_row = codes.ravel()[np.argsort(_stored_positions(codes.shape, order), None)]
    return np.asarray(by_row.reshape(codes.shape) * scale)


def _write(values: Array, scale: Array, order: int) -> Values:
    stored = values.ravel()[_stored_positions(values.shape, order)]
    return (to_codes(stored / scale.item(), 0, _INT8),)


def _require_rows(node: Node, *names: str) -> None:
    if any(node.attributes.get(name, _BY_ROW) != _BY_ROW for name in names):
        raise NotImplementedError("only matrices that are stored by row are implemented")


def _quantize(node: Node, x: Array, scale: Array) -> Values:
    _require_rows(node, "order_input")
    return _write(x, scale, node.attributes["order_output"])


def _dequantize(node: Node, codes: Array, scale: Array) -> Values:
    _require_rows(node, "order_output")
    return (_read(codes, scale, node.attributes["order_input"]),)


def _dequantized_type(node: Node, types: Sequence[DType | None]) -> Sequence[DType | None]:
    return (onnx.helper.tensor_dtype_to_np_dtype(node.attributes["to"]),)


def _gelu(node: Node, codes: Array, scale: Array, output_scale: Array) -> Values:
    """Both tensors have the same order, which therefore changes nothing."""
    return _write(gelu(codes * scale), output_scale, _BY_ROW)


def _layer_norm(
    node: Node, codes: Array, scale: Array, gain: Array, bias: Array | None, output_scale: Array
) -> Values:
    _require_rows(node, "order_X", "order_Y")
    axes = tuple(range(node.attributes.get("axis", -1) % codes.ndim, codes.ndim))
    epsilon = node.attributes.get("epsilon", _EPSILON)
    y = Normalization([codes * scale], axes, gain, bias, epsilon).output
    return _write(y, output_scale, _BY_ROW)


def _matmul(
    node: Node,
    a: Array,
    a_scale: Array,
    b: Array,
    b_scale: Array,
    output_scale: Array,
    bias: Array | None = None,
    c: Array | None = None,
    c_scale: Array | None = None,
) -> Values:
    _require_rows(node, "order_A", "order_Y")
    y = (a * a_scale) @ _read(b, b_scale, node.attributes["order_B"])
    if bias is not None:
        y = y + bias
    if c is not None:
        y = y + c * c_scale
    return _write(y, output_scale, _BY_ROW)


KERNELS = {
    "QuantizeWithOrder": Kernel(_quantize, "order_input order_output", "quantizes"),
    "DequantizeWithOrder": Kernel(
        _dequantize, "order_input order_output to", output_types=_dequantized_type
    ),
    "QOrderedGelu": Kernel(_gelu, "order_X order_Y", "quantizes"),
    "QOrderedLayerNormalization": Kernel(_layer_norm, "axis epsilon order_X order_Y", "quantizes"),
    "QOrderedMatMul": Kernel(_matmul, "order_A order_B order_Y", "quantizes"),
}
