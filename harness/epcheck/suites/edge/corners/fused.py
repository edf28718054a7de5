"""Corners of ONNX Runtime's fused operators, and of its operators on bytes and text.

`corners/__init__.py` explains the notation.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from epcheck.suites.builder.choices import NodeChoices
from epcheck.suites.builder.recipes import Call
from epcheck.suites.builder.recipes.contrib.operands import microsoft, weight
from epcheck.suites.builder.values import ORDINARY, RandomOperand
from epcheck.suites.edge.corners.registry import add_corner, corner, usual_call

_SKIP_NORMS = microsoft("SkipLayerNormalization SkipSimplifiedLayerNormalization")
_RMS_NORM = "SimplifiedLayerNormalization"
_RARE_ACTIVATIONS: tuple[dict[str, Any], ...] = (
    {"activation": "Elu", "activation_alpha": 0.5},
    {"activation": "Selu", "activation_alpha": 1.5, "activation_gamma": 2.0},
    {"activation": "Softplus"},
    {"activation": "Softsign"},
    {"activation": "ThresholdedRelu", "activation_alpha": 0.5},
    {"activation": "ScaledTanh", "activation_alpha": 2.0, "activation_beta": 0.25},
)

add_corner(
    "ends",
    microsoft("Gelu FastGelu QuickGelu BiasGelu"),
    value_kinds=("brinks", "tiny", "vast", "lowest"),
    node_count=2,
)
for _dtype in "float32", "float16":
    _kinds = (ORDINARY, "logits", "slight")
    add_corner("sum", _SKIP_NORMS, dtype=_dtype, overrides={"sum": (True,)}, value_kinds=_kinds)


@corner("statistics", f"{_SKIP_NORMS} {_RMS_NORM}", node_count=2)
def all_outputs(d: NodeChoices) -> Call:
    """A normalization that also gives its mean and inverse standard deviation, as for training."""
    call = usual_call(d)
    # The spec doesn't say what the mean of the simplified form is.
    call.outputs = (0, 2, 3) if "SkipSimplified" in d.op else len(d.schema.outputs)
    return call


@corner("mixed", _RMS_NORM, node_count=2)
@corner("mixed", _RMS_NORM, dtype="float16", node_count=2)
def scale_of_another_type(d: NodeChoices) -> Call:
    """Data and a scale of different types. The result has the scale's."""
    call = usual_call(d)
    other = "float16" if d.dtype == "float32" else "float32"
    call.operands[1] = replace(call.operands[1], dtype=other)
    return call


@corner("no_index", microsoft("EmbedLayerNormalization"), overrides={"masked": (False,)})
def without_mask_index(d: NodeChoices) -> Call:
    """Embeddings without the output for the mask's lengths."""
    call = usual_call(d)
    call.outputs, call.named["mask_index_type"] = d.pick("outputs", ((0,), (0, 2))), 0
    return call


@corner("channels_first", microsoft("GroupNorm"))
def channels_first(d: NodeChoices) -> Call:
    """An image in the layout NCHW."""
    call = usual_call(d)
    batch, height, width, channels = call.operands[0].shape
    call.operands[0] = RandomOperand((batch, channels, height, width))
    call.named["channels_last"] = 0
    return call


@corner("activations", microsoft("FusedGemm"), node_count=len(_RARE_ACTIVATIONS))
def rare_activations(d: NodeChoices) -> Call:
    """The activations that optimizers fuse less often."""
    return Call(*usual_call(d).operands, **_RARE_ACTIVATIONS[d.index])


# Signed weights with all eight bits, whose products with unsigned bytes overflow 16 bits in pairs.
add_corner(
    "full_range",
    microsoft("QGemm MatMulIntegerToFloat DynamicQuantizeMatMul QLinearConv"),
    overrides={"weight type": ("int8",), "weight divisor": (1,)},
)
add_corner("half", microsoft("MatMulIntegerToFloat"), overrides={"scale type": ("float16",)})
add_corner("nibbles", microsoft("QuantizeLinear"), overrides={"to": ("int4", "uint4")})
for _dtype in "int4", "uint4":
    add_corner("nibbles", microsoft("DequantizeLinear"), dtype=_dtype)

_QLINEAR = "QLinearAdd QLinearMul QLinearLeakyRelu QLinearAveragePool"


@corner("alike", microsoft(f"{_QLINEAR} QLinearWhere QLinearConcat"), dtype="uint8", node_count=3)
@corner("alike", microsoft(f"{_QLINEAR} QLinearWhere QLinearConcat"), dtype="int8", node_count=3)
def equal_quantization(d: NodeChoices) -> Call:
    """One scale and one zero point for all operands, with which a kernel may just copy bytes.

    The zero point may be at either end of the type.
    """
    call, limits = usual_call(d), np.iinfo(d.dtype)
    zero = d.pick("zero point", (limits.min, limits.max, limits.min + 100))

    def unified(operand: Any) -> Any:
        if not isinstance(operand, RandomOperand) or not operand.constant:
            return operand
        value = np.array(zero if operand.dtype == d.dtype else 0.03)
        return weight((), lambda _: value, operand.dtype)

    call.operands = [unified(operand) for operand in call.operands]
    call.named = {name: unified(value) for name, value in call.named.items()}
    return call


@corner("no_result_zero", microsoft(f"{_QLINEAR} QLinearSigmoid"), node_count=2)
def without_result_zero_point(d: NodeChoices) -> Call:
    """A result whose zero point is left out, and so is 0."""
    call = usual_call(d)
    call.named[d.schema.inputs[-1].name] = None
    return call


@corner("clip", microsoft("DynamicQuantizeLSTM"), node_count=2)
def clipped_gates(d: NodeChoices) -> Call:
    """A limit on the input of each activation."""
    call = usual_call(d)
    call.named["clip"] = 0.5
    return call


_TEXTS = ("the quick  brown fox", "a,b;;cc, dd", "", "über straße 12 x", " lead and trail ", "one")
_SPLITS: dict[str, tuple[dict[str, Any], ...]] = {
    "separators": ({"separators": [" "]}, {"separators": [",", ";", " "]}),
    "pattern": ({"tokenexp": "[a-z]+"}, {"tokenexp": "[a-z0-9][a-z0-9]"}),
    "characters": ({"separators": [""]},),
}

for _label, _splits in _SPLITS.items():

    @corner(_label, microsoft("Tokenizer"), dtype="string", overrides={"split": _splits})
    def tokenizer(d: NodeChoices) -> Call:
        """A vector or a matrix of texts, and a way to split them."""
        shape, split = d.pick("shape", ((6,), (2, 3))), d.pick("split", _SPLITS["pattern"])
        return Call(
            d.random("texts").permutation(np.array(_TEXTS, object)).reshape(shape),
            mark=d.flip("mark"),
            mincharnum=1 if split == {"separators": [""]} else d.pick("mincharnum", (1, 2)),
            pad_value="#",
            output_ranks={0: len(shape) + 1},
            **split,
        )
