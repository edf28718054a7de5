"""Kernels for the standard operators where onnx.reference is slow, rounds to float32, or is wrong.

`engine.rounding` and `engine.unspecified` have their rounding errors and what they leave open.
"""

from collections.abc import Callable

from epcheck.oracle.kernels.kernel import Kernel, Values
from epcheck.oracle.kernels.standard import (
    formulas,
    indexing,
    quantized,
    recurrent,
    resizing,
    sampling,
    windows,
)

_VOTERS: dict[str, Callable[..., Values]] = {
    "Conv": windows.conv,
    "ConvInteger": windows.conv_integer,
    "ConvTranspose": windows.conv_transpose,
    "MaxPool": windows.max_pool,
    "AveragePool": windows.average_pool,
    "LpPool": windows.lp_pool,
    "MaxUnpool": windows.max_unpool,
    "Col2Im": windows.col2im,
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
    "ScatterElements": indexing.scatter_elements,
    "ScatterND": indexing.scatter_nd,
    "Scatter": indexing.scatter_elements,
    "GatherND": indexing.gather_nd,
    "NonMaxSuppression": indexing.non_max_suppression,
    "Resize": resizing.resize,
    "Upsample": resizing.upsample,
    "GridSample": sampling.grid_sample,
    "DeformConv": sampling.deform_conv,
    "RoiAlign": sampling.roi_align,
    "MaxRoiPool": sampling.max_roi_pool,
    "Optional": formulas.optional,
    "Slice": formulas.slice_,
    "GlobalMaxPool": formulas.global_max_pool,
    "GlobalAveragePool": formulas.global_average_pool,
    "GroupNormalization": formulas.group_normalization,
    "Flatten": formulas.flatten,
    "Sigmoid": formulas.sigmoid,
    "Softplus": formulas.softplus,
    "QuantizeLinear": quantized.quantize_linear,
    "DequantizeLinear": quantized.dequantize_linear,
    "QLinearConv": quantized.qlinear_conv,
    "QLinearMatMul": quantized.qlinear_matmul,
    **dict.fromkeys(formulas.REDUCTIONS, formulas.reduce),
}

KERNELS = {
    **{name: Kernel(compute) for name, compute in _VOTERS.items()},
    **recurrent.KERNELS,
    **dict.fromkeys(formulas.ARITHMETIC, Kernel(formulas.arithmetic, attributes="")),
    "MatMul": Kernel(formulas.matmul, attributes=""),
    "Dropout": Kernel(formulas.dropout, unspecified=formulas.old_dropout_mask),
    "LayerNormalization": Kernel(
        formulas.layer_normalization, output_types=formulas.layer_normalization_types
    ),
}
