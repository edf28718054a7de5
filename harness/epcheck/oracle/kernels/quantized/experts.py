"""The experts of MoE and QMoE: feed-forward networks with float or quantized weights."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy

from epcheck.oracle.float_types import Array, magnitude
from epcheck.oracle.kernels import special
from epcheck.oracle.kernels.kernel import Node, Roundoffs, Values
from epcheck.oracle.kernels.products import product_error
from epcheck.oracle.kernels.quantized.block_errors import INT8_LEVEL, projection_error
from epcheck.oracle.kernels.quantized.packing import PackedMatrix, unpack


def _gelu_by_tanh(x: Array) -> Array:
    return np.asarray(x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))))


_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": lambda x: np.maximum(x, 0),
    "gelu": _gelu_by_tanh,
    "silu": lambda x: x * special.expit(x),
    "identity": lambda x: x,
}


@dataclass(frozen=True)
class ExpertLayer:
    """One fully connected layer of one expert. Its weights have a row for each output."""

    weights: Array | PackedMatrix
    bias: Array | None
    accuracy_level: int = 0

    def apply(self, x: Array) -> Array:
        weights = self.weights
        y = weights.project(x) if isinstance(weights, PackedMatrix) else x @ weights.T
        return y if self.bias is None else y + self.bias

    def error(self, x: Array, y: Array, roundoffs: Roundoffs) -> Array:
        """The layer's own error in `y`, which is `apply(x)`."""
        if isinstance(self.weights, PackedMatrix):
            product = y if self.bias is None else y - self.bias
            error = projection_error(x, self.weights, product, self.accuracy_level, roundoffs)
        else:
            error = product_error(x, self.weights.T, roundoffs)
        return np.asarray(error + roundoffs.values * magnitude(y))

    def inherited_error(self, error: Array) -> Array:
        """The error of the output that independent errors of the inputs cause."""
        weights = self.weights
        tiles = (w for _, w in weights.tiles()) if isinstance(weights, PackedMatrix) else [weights]
        return np.asarray(np.sqrt(np.hstack([np.square(error) @ np.square(w).T for w in tiles])))


class Expert:
    """One expert of a node. It applies fc1 and perhaps fc3, then the activation, then fc2."""

    def __init__(self, node: Node, inputs: Values, index: int) -> None:
        self._attributes = node.attributes
        make = _quantized_layer if node.name.endswith("QMoE") else _float_layer
        first, last, third = (make(node, inputs, layer, index) for layer in range(3))
        if first is None or last is None:
            raise ValueError("fc1 and fc2 need weights")
        self._inner_layers = [first] if third is None else [first, third]
        self._last_layer = last

    def apply(self, x: Array) -> Array:
        inner = [layer.apply(x) for layer in self._inner_layers]
        return self._last_layer.apply(self._activate(*self._gate_and_linear(inner)))

    def with_error(self, x: Array, roundoffs: Roundoffs) -> tuple[Array, Array]:
        """Returns `apply(x)` and its absolute error."""
        layers, last = self._inner_layers, self._last_layer
        inner = [layer.apply(x) for layer in layers]
        errors = [layer.error(x, y, roundoffs) for layer, y in zip(layers, inner, strict=True)]
        gate, linear = self._gate_and_linear(inner)
        gate_error, linear_error = self._gate_and_linear(errors)
        hidden = self._activate(gate, linear)
        factor = 1 if linear is None else magnitude(linear)
        error = np.maximum(
            np.abs(self._activate(gate + gate_error, linear) - hidden),
            np.abs(self._activate(gate - gate_error, linear) - hidden),
        )
        if linear is not None and linear_error is not None:
            error = np.hypot(error, self._activate(gate, linear + linear_error) - hidden)
        error += 2 * roundoffs.values * (magnitude(hidden) + magnitude(gate) * factor)
        if self._attributes.get("activation_type") == "gelu":  # it may be either form of GELU
            error += np.abs(gate * scipy.special.ndtr(gate) - _gelu_by_tanh(gate)) * factor
        y = last.apply(hidden)
        return y, np.hypot(last.error(hidden, y, roundoffs), last.inherited_error(error))

    def _gate_and_linear(self, inner: list[Array]) -> tuple[Array, Array | None]:
        """From the outputs of fc1 and fc3, the activation's input and the factor of its output."""
        if len(inner) == 2:
            return inner[0], inner[1]
        (fused,) = inner
        if self._attributes.get("activation_type") != "swiglu":
            return fused, None
        if self._attributes.get("swiglu_fusion") == 2:
            gate, linear = np.split(fused, 2, 1)
            return gate, linear
        return fused[:, ::2], fused[:, 1::2]  # older models are interleaved without saying so

    def _activate(self, gate: Array, linear: Array | None) -> Array:
        attributes = self._attributes
        name = attributes.get("activation_type", "relu")
        if name != "swiglu" or linear is None:
            return _ACTIVATIONS[name](gate) * (1 if linear is None else linear)
        limit = attributes.get("swiglu_limit", np.inf)
        gate = np.minimum(gate, limit)
        linear = np.clip(linear, -limit, limit) + attributes.get("activation_beta", 0)
        alpha = attributes.get("activation_alpha", 1)
        return np.asarray(gate * special.expit(alpha * gate) * linear)


def _float_layer(node: Node, inputs: Values, layer: int, expert: int) -> ExpertLayer | None:
    """The layer fc1, fc2 or fc3 of MoE, for `layer` 0, 1 or 2."""
    weights, bias = (_of_expert(inputs, 2 + 2 * layer + offset, expert) for offset in range(2))
    if weights is None:
        return None
    return ExpertLayer(_with_rows_as_outputs(weights, inputs, layer, 1), bias)


def _quantized_layer(node: Node, inputs: Values, layer: int, expert: int) -> ExpertLayer | None:
    """The layer fc1, fc2 or fc3 of QMoE, for `layer` 0, 1 or 2."""
    attributes = node.attributes
    packed, scales, bias = (_of_expert(inputs, 2 + 3 * layer + i, expert) for i in range(3))
    if packed is None:
        return None
    if scales is None or attributes.get("quant_type", "int") != "int":
        raise NotImplementedError("weights that aren't integers")
    if attributes.get("weights_prepacked") == 1:
        raise NotImplementedError("weights in one provider's own layout")
    bits = attributes.get("expert_weight_bits", 4)
    bits = attributes.get(f"fc{layer + 1}_expert_weight_bits", bits)
    packed = _with_rows_as_outputs(packed, inputs, layer, 8 // bits)
    rows, columns, in_blocks = len(packed), packed.shape[1] * 8 // bits, scales.ndim == 2
    blocks = columns // (attributes.get("block_size") or columns)
    if (zeros := _of_expert(inputs, 11 + layer, expert)) is not None:
        zeros = unpack(zeros, bits)[..., : scales.shape[-1]].reshape(rows, blocks)
    packed, scales = packed.reshape(rows, blocks, -1), scales.reshape(rows, blocks)
    # The specification lets 8-bit blocks take int8 activations at every level.
    lowered = attributes.get("accuracy_level") == INT8_LEVEL or (in_blocks and bits == 8)
    matrix = PackedMatrix(packed, bits, columns, scales, zeros)
    return ExpertLayer(matrix, bias, INT8_LEVEL if lowered else 0)


def _of_expert(inputs: Values, position: int, expert: int) -> Array | None:
    given = position < len(inputs) and inputs[position] is not None
    return inputs[position][expert] if given else None


def _with_rows_as_outputs(weights: Array, inputs: Values, layer: int, per_item: int) -> Array:
    """Gives weights the shape [outputs, inputs]. Older models declare these bytes transposed."""
    hidden_size = inputs[0].shape[-1]
    return weights.reshape((hidden_size, -1) if layer == 1 else (-1, hidden_size // per_item))
