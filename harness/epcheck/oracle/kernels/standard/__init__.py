"""Kernels for the standard operators where onnx.reference is slow, rounds to float32, or is wrong.

`engine.rounding` and `engine.unspecified` have their rounding errors and what they leave open.
"""

from collections.abc import Callable

from epcheck.oracle.kernels.kernel import Kernel, Values
from epcheck.oracle.kernels.standard import formulas, quantized, resizing, scatters, windows

_VOTERS: dict[str, Callable[..., Values]] = {
    "Conv": windows.conv,
    "ConvInteger": windows.conv_integer,
    "ConvTranspose": windows.conv_transpose,
    "MaxPool": windows.max_pool,
    "AveragePool": windows.average_pool,
    "LpPool": windows.lp_pool,
    "Softmax": formulas.softmax,
    "LogSoftmax": formulas.softmax,
    "Hardmax": formulas.softmax,
    "Erf": formulas.erf,
    "Gelu": formulas.gelu,
    "BatchNormalization": formulas.batch_normalization,
    "InstanceNormalization": formulas.instance_normalization,
    "LpNormalization": formulas.lp_normalization,
    "LRN": formulas.local_response_normalization,
    "MatMulInteger": formulas.matmul_integer,
    "GatherElements": formulas.gather_elements,
    "ScatterElements": scatters.scatter_elements,
    "ScatterND": scatters.scatter_nd,
    "Resize": resizing.resize,
    "Dropout": formulas.dropout,
    "Optional": formulas.optional,
    "Slice": formulas.slice_,
    "GlobalMaxPool": formulas.global_max_pool,
    "GlobalAveragePool": formulas.global_average_pool,
    "GroupNormalization": formulas.group_normalization,
    "Flatten": formulas.flatten,
    "Softplus": formulas.softplus,
    "QuantizeLinear": quantized.quantize_linear,
    "DequantizeLinear": quantized.dequantize_linear,
    "QLinearConv": quantized.qlinear_conv,
    "QLinearMatMul": quantized.qlinear_matmul,
    **dict.fromkeys(formulas.REDUCTIONS, formulas.reduce),
}

KERNELS = {
    **{name: Kernel(compute) for name, compute in _VOTERS.items()},
    "LayerNormalization": Kernel(
        formulas.layer_normalization, output_types=formulas.layer_normalization_types
    ),
}
