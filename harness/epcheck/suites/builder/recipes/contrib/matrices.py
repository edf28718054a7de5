"""Recipes for ONNX Runtime's fused matrix products and convolutions, and for CDist and Inverse.

`recipes/__init__.py` explains the notation.
"""

import math
from typing import Any

from epcheck.suites.builder.choices import NodeChoices
from epcheck.suites.builder.recipes.contrib.operands import (
    channels_last,
    layer_width,
    microsoft,
    token_shape,
    weight,
)
from epcheck.suites.builder.recipes.layers import determinant, gemm, product_shapes
from epcheck.suites.builder.recipes.registry import Call, recipe
from epcheck.suites.builder.recipes.windows import (
    Window,
    batch_size,
    choose_channels,
    choose_window,
)
from epcheck.suites.builder.schemas import FLOATS
from epcheck.suites.builder.values import RandomOperand, Shape

_PARAMETERS_BY_ACTIVATION: dict[str, list[float]] = {
    "Relu": [],
    "LeakyRelu": [0.25],
    "Sigmoid": [],
    "Tanh": [],
    "HardSigmoid": [0.125, 0.25],
    "Clip": [-1.0, 6.0],
}


def product_rank(a: Shape, b: Shape) -> int:
    """The rank of the matrix product of two shapes."""
    return max(len(a), len(b), 2) - (len(a) == 1) - (len(b) == 1)


def _gemm_activation(d: NodeChoices) -> dict[str, Any]:
    """Chooses an activation whose parameters are attributes of their own."""
    name = d.pick("activation", [name for name in _PARAMETERS_BY_ACTIVATION if name != "Clip"])
    attributes = ("activation_alpha", "activation_beta")
    parameters = zip(attributes, _PARAMETERS_BY_ACTIVATION[name], strict=False)
    return {"activation": name, **dict(parameters)}


@recipe(microsoft("FusedMatMul TransposeMatMul FusedMatMulActivation"), "finite_only")
def fused_matmul(d: NodeChoices) -> Call:
    """A scaled product. Each operand may have its last axes swapped, and its batch axes moved."""
    a, b = product_shapes(d)
    attributes = _gemm_activation(d) if d.has("activation") else {}
    stored = []
    for name, shape in ("A", a), ("B", b):
        transposed = d.attribute(f"trans{name}") if len(shape) > 1 else None
        if transposed:
            shape = (*shape[:-2], shape[-1], shape[-2])
        moved = len(a) == len(b) > 2 and d.has("transBatchA") and d.flip(f"transBatch{name}")
        if moved:
            shape = (shape[-2], *shape[:-2], shape[-1])
        attributes |= {f"trans{name}": transposed, f"transBatch{name}": moved or None}
        stored.append(RandomOperand(shape, ordinary=name == "B"))
    return Call(*stored, output_ranks={0: product_rank(a, b)}, **attributes)


@recipe(microsoft("FusedGemm"), "finite_only", FLOATS)
def fused_gemm(d: NodeChoices) -> Call:
    """A Gemm, and an activation."""
    return Call(*gemm(d).operands, **_gemm_activation(d))


@recipe(microsoft("GemmFastGelu"), "finite_only")
def gemm_fast_gelu(d: NodeChoices) -> Call:
    """Tokens, weights and a bias."""
    tokens, k, n = token_shape(d), layer_width(d, "k"), layer_width(d, "n")
    weights = weight((k, n), lambda x: x / math.sqrt(k))
    return Call(RandomOperand((*tokens, k)), weights, weight((n,)))


def conv_window(d: NodeChoices) -> Window:
    """Chooses a window without both dilations and SAME padding, which many providers refuse."""
    window = choose_window(d)
    if window.attributes["dilations"] and not window.has_explicit_padding:
        window.attributes["auto_pad"] = "VALID"
    return window


def _output_sizes(window: Window) -> list[int]:
    """The spatial sizes of a convolution's result."""
    attributes, rank = window.attributes, len(window.kernel)
    strides, dilations = (attributes[name] or [1] * rank for name in ("strides", "dilations"))
    pads = attributes["pads"] or [0] * 2 * rank
    sizes = []
    for axis, size in enumerate(window.spatial):
        if attributes["auto_pad"] not in ("SAME_UPPER", "SAME_LOWER"):
            size += pads[axis] + pads[axis + rank] - (window.kernel[axis] - 1) * dilations[axis]
        sizes.append(math.ceil(size / strides[axis]))
    return sizes


@recipe(microsoft("FusedConv NhwcConv"), "finite_only")
@recipe(microsoft("NhwcFusedConv"), "finite_only", ("float16",))  # older releases have no other
def fused_conv(d: NodeChoices) -> Call:
    """An image, weights and a bias, and for the fused forms a residual and an activation."""
    window, (group, inputs, outputs) = conv_window(d), choose_channels(d)
    batch = batch_size(d)
    image: Shape = (batch, group * inputs, *window.spatial)
    result: Shape = (batch, group * outputs, *_output_sizes(window))
    weights: Shape = (group * outputs, inputs, *window.kernel)
    if "Nhwc" in d.op:
        image, result = channels_last(image), channels_last(result)
    if d.op.endswith("NhwcConv"):
        weights = channels_last(weights)
    attributes = {"group": group, **window.attributes}
    if d.has("activation"):
        name = d.pick("activation", list(_PARAMETERS_BY_ACTIVATION))
        attributes["activation"] = name
        attributes["activation_params"] = _PARAMETERS_BY_ACTIVATION[name] or None
        attributes["Z"] = RandomOperand(result, ordinary=True) if d.rarely("residual") else None
    return Call(RandomOperand(image), weight(weights), weight((group * outputs,)), **attributes)


@recipe(microsoft("CDist"), "finite_only")
def distances(d: NodeChoices) -> Call:
    """Two sets of points."""
    m, k, n = d.size("m"), d.size("k", empty=False), d.size("n")
    return Call(
        RandomOperand((m, k)),
        RandomOperand((n, k), ordinary=True),
        metric=d.pick("metric", ("sqeuclidean", "euclidean", None)),
    )


recipe(microsoft("Inverse"), "movement")(determinant)
