"""Corners in which a value is far beyond the integer that it becomes, or at its type's ends.

A kernel that converts to int32 before it clamps, or subtracts in a narrow type, fails them.
`corners/__init__.py` explains the notation.
"""

from dataclasses import replace

import numpy as np

from epcheck.suites.builder.choices import NodeChoices
from epcheck.suites.builder.recipes import Call
from epcheck.suites.builder.recipes.contrib.operands import microsoft
from epcheck.suites.builder.values import RandomOperand
from epcheck.suites.edge.corners.registry import add_corner, corner, usual_call

_QUANTIZERS = f"QuantizeLinear {microsoft('QuantizeLinear')}"
_DEQUANTIZERS = f"DequantizeLinear {microsoft('DequantizeLinear')}"
_REQUANTIZERS = "QLinearMatMul QLinearConv " + microsoft(
    """QLinearAdd QLinearMul QLinearConv QGemm QLinearLeakyRelu QLinearSigmoid QLinearConcat
    QLinearWhere QLinearAveragePool"""
)
_HUGE = ("whole", "vast")
# Some providers refuse scales along an axis or in blocks, which would hide the rest of a case.
_ONE_SCALE = {"granularity": ("tensor",)}
_BYTES, _WORDS = _ONE_SCALE | {"to": ("uint8", "int8")}, _ONE_SCALE | {"to": ("uint16", "int16")}


@corner("huge", _QUANTIZERS, value_kinds=_HUGE, overrides=_BYTES)
@corner("infinite", _QUANTIZERS, value_kinds=("infinite",), overrides=_BYTES)
@corner("huge_by_axis", "QuantizeLinear", value_kinds=_HUGE, overrides={"granularity": ("axis",)})
@corner("huge_words", "QuantizeLinear", value_kinds=_HUGE, opset=21, overrides=_WORDS)
@corner("huge", "QuantizeLinear", value_kinds=_HUGE, opset=21, dtype="float16", overrides=_BYTES)
def unbounded_data(d: NodeChoices) -> Call:
    """A quantizer's data, without the bounds that its recipe sets."""
    call = usual_call(d)
    call.operands[0] = replace(call.operands[0], constrain=None)
    return call


@corner("tiny_scale", _REQUANTIZERS, overrides={"float result": (False,)})
def tiny_result_scale(d: NodeChoices) -> Call:
    """A scale with which nearly every result is beyond int32 before it saturates."""
    call, scale = usual_call(d), np.array(2.0**-44, np.float32)
    index, name = next(
        (index, each.name)
        for index, each in enumerate(d.schema.inputs)
        if each.name.lower() in ("y_scale", "c_scale", "z_scale")
    )
    if name in call.named:
        call.named[name] = scale
    else:
        call.operands[index] = scale
    return call


def far_zero_point(d: NodeChoices) -> Call:
    """Codes and zero points from the ends of their type, whose differences don't fit it."""
    codes, scale, zero = (call := usual_call(d)).operands
    ends = RandomOperand(zero.shape, dtype=d.dtype, usual_kind="limits")
    return Call(replace(codes, usual_kind="full"), scale, ends, **call.named)


for _dtype in "uint8", "int8":
    add_corner("far_zero", _DEQUANTIZERS, make=far_zero_point, dtype=_dtype)
for _dtype in "uint16", "int16":
    add_corner(
        "far_zero",
        "DequantizeLinear",
        make=far_zero_point,
        dtype=_dtype,
        opset=21,
        overrides=_ONE_SCALE,
    )


@corner("huge", "DynamicQuantizeLinear", value_kinds=("whole",))
def huge_range(d: NodeChoices) -> Call:
    """A range that isn't symmetric, since the ends of a symmetric one are ties."""
    return Call(RandomOperand(d.shape(empty=False), lambda x: np.where(x < 0, 0.37 * x, x)))


@corner("far", "GridSample", overrides={"padding_mode": ("zeros", "border")})
def far_grid(d: NodeChoices) -> Call:
    """Coordinates whose pixels are beyond int32."""
    call = usual_call(d)
    call.operands[1] = replace(call.operands[1], constrain=lambda x: np.copysign(2.0**33, x))
    return call
