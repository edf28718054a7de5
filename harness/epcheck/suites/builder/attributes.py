"""The values that generated nodes try for the attributes that no shape constrains.

An ONNX schema names an operator's attributes, but gives no range for their values.
"""

from typing import Any

from epcheck.suites.builder.schemas import OperatorSchema

_FLAGS = """keepdims select_last_index exclusive reverse largest sorted upper count_include_pad
    ceil_mode storage_order align_corners detect_negative detect_positive transA transB allowzero
    linear_before_reset interleaved is_causal exclude_outside periodic center_point_box"""
_BY_NAME: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(_FLAGS.split(), (0, 1)),
    "alpha": (0.5, 2.0, -0.75, 0.0, 1.0),
    "beta": (0.25, 2.0, -1.5, 0.0),
    "gamma": (0.5, 3.0),
    "bias": (0.5, 2.0),
    "lambd": (0.0, 1.5),
    "epsilon": (1e-2, 0.5, 1e-3),
    "p": (1, 2, 3),
    "approximate": ("none", "tanh"),
    "cubic_coeff_a": (-0.5, -0.75),
    "extrapolation_value": (10.0,),
    "nearest_mode": ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
    "padding_mode": ("zeros", "border", "reflection"),
    "clip": (0.5, 3.0),
    "softcap": (2.0,),
    "scale": (0.25, 1.0),
    "spatial_scale": (0.5, 1.0),
    "sampling_ratio": (0, 1, 2),
    "output_height": (1, 3),
    "output_width": (2, 3),
}
_BY_OPERATOR: dict[tuple[str, str], tuple[Any, ...]] = {
    ("BitShift", "direction"): ("LEFT", "RIGHT"),
    ("Celu", "alpha"): (0.5, 2.0),
    ("DepthToSpace", "mode"): ("DCR", "CRD"),
    ("EyeLike", "k"): (0, 1, -1, 7),
    ("LpNormalization", "p"): (1, 2),
    ("LRN", "alpha"): (0.5, 0.01),
    ("LRN", "beta"): (0.5, 1.0),
    ("NegativeLogLikelihoodLoss", "reduction"): ("none", "sum", "mean"),
    ("SoftmaxCrossEntropyLoss", "reduction"): ("none", "sum", "mean"),
}
"""For attributes whose name means different things in different operators."""
_FOR_INTEGER_TYPES = {"alpha": (2.0, 1.0), "beta": (3.0, 1.0), "bias": (1.0,), "lambd": (2.0,)}
"""Whole numbers only, since the spec doesn't say how an integer result would be rounded."""


def attribute_options(schema: OperatorSchema, name: str, is_float: bool) -> tuple[Any, ...]:
    """The values to choose from for an attribute. None among them leaves the attribute out.

    The result is empty if the schema has no such attribute, or these tables have no values for it.
    """
    if name not in schema.attributes:
        return ()
    options = _BY_OPERATOR.get((schema.op, name), _BY_NAME.get(name, ()))
    if not is_float:
        options = _FOR_INTEGER_TYPES.get(name, options)
    if options and name not in schema.required:
        return (*options, None)
    return options
