"""Kernels for the fused matrix products and convolutions, and for CDist and Inverse."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from types import SimpleNamespace

import numpy as np
import onnx

from epcheck.oracle.float_types import Array, typical_size
from epcheck.oracle.kernels import special
from epcheck.oracle.kernels.fused.activations import fast_gelu
from epcheck.oracle.kernels.kernel import Kernel, Node, Roundoffs, Values
from epcheck.oracle.kernels.products import sum_error
from epcheck.oracle.kernels.standard.activations import Activation, activation
from epcheck.oracle.kernels.standard.windows import conv, conv_transpose

_WITHOUT_ROUNDING = ("Relu", "Clip", "LeakyRelu", "ThresholdedRelu", None)
"""The activations that have no absolute error."""


@dataclass(frozen=True)
class FusedProduct:
    """The sum of a product and some further terms, which then goes into an activation."""

    multiply: Callable[[Array, Array], Array]
    left: Array
    right: Array
    length: int
    """The number of terms in each element of the product."""
    addends: tuple[Array | None, ...] = ()
    scale: float = 1.0

    def total(self) -> Array:
        product = self.scale * self.multiply(self.left, self.right)
        terms = (term for term in self.addends if term is not None)
        return np.asarray(functools.reduce(np.add, terms, product)).reshape(np.shape(product))

    def error(self, roundoffs: Roundoffs) -> Array:
        """The absolute error of `total`."""
        norm = np.sqrt(self.multiply(np.square(self.left), np.square(self.right)))
        product = self.multiply(self.left, self.right)
        error = abs(self.scale) * sum_error(norm, product, self.length, roundoffs)
        # The sum may start from the addends, so that every addition rounds at their size.
        unit = roundoffs.values + roundoffs.sums * math.sqrt(self.length) / 2
        return error + unit * sum(np.abs(term) for term in self.addends if term is not None)


def _transposed(node: Node, x: Array, operand: str) -> Array:
    if node.attributes.get(f"transBatch{operand}"):
        x = np.moveaxis(x, 0, -2)
    return x.swapaxes(-1, -2) if node.attributes.get(f"trans{operand}") and x.ndim > 1 else x


def _matmul(node: Node, a: Array, b: Array, c: Array | None = None) -> FusedProduct:
    a, b = _transposed(node, a, "A"), _transposed(node, b, "B")
    if a.dtype.kind != "f":
        raise NotImplementedError("the spec doesn't say how integers are scaled")
    beta = node.attributes.get("beta", 1.0)
    addend = beta * c if c is not None and beta else None
    return FusedProduct(np.matmul, a, b, a.shape[-1], (addend,), node.attributes.get("alpha", 1.0))


def _conv(
    node: Node, x: Array, w: Array, bias: Array | None = None, residual: Array | None = None
) -> FusedProduct:
    channels_last = "Nhwc" in node.name
    if node.name.endswith("NhwcConv"):  # the optimizer transposes the weights for this one only
        w = np.moveaxis(w, -1, 1)

    def multiply(image: Array, weights: Array) -> Array:
        if channels_last:
            return np.moveaxis(conv(node, np.moveaxis(image, -1, 1), weights)[0], 1, -1)
        return conv(node, image, weights)[0]

    if bias is not None and not channels_last:
        bias = bias.reshape(-1, *[1] * (x.ndim - 2))
    return FusedProduct(multiply, x, w, math.prod(w.shape[1:]), (bias, residual))


def _plain_gemm(node: Node, a: Array, b: Array, c: Array | None = None) -> FusedProduct:
    """GemmFloat8 without 8-bit floats and their scales. Unlike Gemm's, its `beta` defaults to 0."""
    if a.dtype != b.dtype or a.itemsize == 1:
        raise NotImplementedError("products of 8-bit floats aren't implemented")
    return _matmul(node, a, b, c if "beta" in node.attributes else None)


def _padded_conv_transpose(
    node: Node, x: Array, w: Array, pads: Array, bias: Array | None = None
) -> FusedProduct:
    """ConvTranspose, with its pads as an input."""
    if node.attributes.get("auto_pad", "NOTSET") != "NOTSET":
        raise NotImplementedError("the spec doesn't say whether the pads then apply")
    padded = SimpleNamespace(attributes=node.attributes | {"pads": pads.tolist()})

    def multiply(image: Array, weights: Array) -> Array:
        return conv_transpose(padded, image, weights)[0]

    addend = None if bias is None else bias.reshape(-1, *[1] * (x.ndim - 2))
    return FusedProduct(multiply, x, w, len(w) * math.prod(w.shape[2:]), (addend,))


def _activation_of(node: Node) -> Activation:
    attributes = node.attributes
    if node.name.endswith("GemmFastGelu"):
        return fast_gelu
    if "activation" not in attributes:
        return lambda x: x
    if attributes["activation"] == "Softmax":
        return functools.partial(special.softmax, axis=attributes.get("activation_axis", -1))
    if "activation_params" in attributes:
        parameters = iter(attributes["activation_params"])
        return activation(attributes["activation"], parameters, parameters)

    def given(*names: str) -> list[float]:
        return [attributes[name] for name in names if name in attributes]

    firsts, seconds = given("activation_alpha"), given("activation_beta", "activation_gamma")
    return activation(attributes["activation"], iter(firsts), iter(seconds))


def _activation_error(node: Node, x: Array, error: Array, y: Array, unit: float) -> Array:
    """The error of `y`, which is the activation of an `x` that has this error."""
    name, function = node.attributes.get("activation"), _activation_of(node)
    if name == "Softmax":
        axis = node.attributes.get("activation_axis", -1)
        relative = unit * (6 + math.sqrt(y.shape[axis]) / 2)
        return np.asarray(y * (2 * error.max(axis, keepdims=True) + relative))
    # A step of four errors also finds the elements that may just reach a kink.
    above, below = (np.abs(function(x + step * error) - y) for step in (4, -4))
    own = unit * np.abs(y)
    if function is fast_gelu or name == "Silu":
        own = 4 * (own + unit * np.abs(x))
    elif name not in _WITHOUT_ROUNDING:
        own = 4 * (own + unit)
    return np.asarray(np.maximum(above, below) / 4 + own)


def _product_kernel(describe: Callable[..., FusedProduct], attributes: str) -> Kernel:
    def compute(node: Node, *inputs: Array | None) -> Values:
        return (_activation_of(node)(describe(node, *inputs).total()),)

    def errors(node: Node, inputs: Values, outputs: Values, roundoffs: Roundoffs) -> Values:
        product = describe(node, *inputs)
        error = product.error(roundoffs)
        if "Conv" in node.name:  # Winograd's and FFT algorithms spread errors over neighbours
            error = np.maximum(error, typical_size(error))
        return (_activation_error(node, product.total(), error, outputs[0], roundoffs.values),)

    return Kernel(compute, attributes, errors=errors)


def _squared_distances(a: Array, b: Array) -> Array:
    return np.array([np.square(b - row).sum(1) for row in a]).reshape(len(a), len(b))


def _cdist(node: Node, a: Array, b: Array) -> Values:
    power = {"sqeuclidean": 1, "euclidean": 0.5}[node.attributes.get("metric", "sqeuclidean")]
    return (_squared_distances(a, b) ** power,)


def _cdist_errors(node: Node, inputs: Values, outputs: Values, roundoffs: Roundoffs) -> Values:
    """The error of computing a squared distance as a² + b² - 2ab."""
    (a, b), y = inputs, outputs[0]
    squares = np.square(a).sum(1, keepdims=True) + np.square(b).sum(1)
    error = (2 * roundoffs.factors + roundoffs.sums * math.sqrt(a.shape[1])) * squares
    if node.attributes.get("metric") == "euclidean":
        error = error / np.sqrt(y * y + error) + roundoffs.values * y
    return (error,)


def _inverse_errors(node: Node, inputs: Values, outputs: Values, roundoffs: Roundoffs) -> Values:
    """Elimination inverts a nearby matrix, whose zeros it may have filled in."""
    x, y = np.abs(inputs[0]), np.abs(outputs[0])
    change = 2 * roundoffs.values * (x + x.mean(-1, keepdims=True))
    return (np.sqrt(np.square(y) @ np.square(change) @ np.square(y)) * math.sqrt(x.shape[-1]),)


_MATMUL = "alpha transA transB transBatchA transBatchB"
_ACTIVATION = "activation activation_alpha activation_beta activation_gamma"
_CONV = _product_kernel(
    _conv, "activation activation_params auto_pad dilations group kernel_shape pads strides"
)

KERNELS = {
    "com.microsoft.FusedMatMul": _product_kernel(_matmul, _MATMUL),
    "com.microsoft.TransposeMatMul": _product_kernel(_matmul, _MATMUL),
    "com.microsoft.FusedMatMulActivation": _product_kernel(
        _matmul, f"{_MATMUL} {_ACTIVATION} activation_axis"
    ),
    "com.microsoft.FusedGemm": _product_kernel(_matmul, f"alpha beta transA transB {_ACTIVATION}"),
    "com.microsoft.GemmFastGelu": _product_kernel(_matmul, ""),
    "com.microsoft.GemmFloat8": replace(
        _product_kernel(_plain_gemm, "alpha beta dtype transA transB"),
        output_types=lambda node, _: [
            onnx.helper.tensor_dtype_to_np_dtype(
                node.attributes.get("dtype", onnx.TensorProto.FLOAT)
            )
        ],
    ),
    "com.microsoft.ConvTransposeWithDynamicPads": _product_kernel(
        _padded_conv_transpose, "auto_pad dilations group kernel_shape output_padding strides"
    ),
    "com.microsoft.FusedConv": _CONV,
    "com.microsoft.NhwcConv": _CONV,
    "com.microsoft.NhwcFusedConv": _CONV,
    "com.microsoft.CDist": Kernel(_cdist, "metric", errors=_cdist_errors),
    "com.microsoft.Inverse": Kernel(
        lambda node, x: (np.linalg.inv(x),), "", errors=_inverse_errors
    ),
}
