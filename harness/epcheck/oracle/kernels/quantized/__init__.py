"""Kernels for ONNX Runtime's quantized operators, and for its mixtures of experts."""

from epcheck.oracle.kernels.kernel import Kernel
from epcheck.oracle.kernels.quantized import (
    dynamic_lstm,
    embedding,
    float_weights,
    gather,
    ggml_blocks,
    integer_products,
    matmul_bnb4,
    matmul_nbits,
    moe,
    ordered,
    qlinear,
)

_GROUPS = (
    dynamic_lstm,
    embedding,
    float_weights,
    gather,
    ggml_blocks,
    integer_products,
    matmul_bnb4,
    matmul_nbits,
    moe,
    ordered,
    qlinear,
)
KERNELS: dict[str, Kernel] = {
    f"com.microsoft.{name}": kernel for group in _GROUPS for name, kernel in group.KERNELS.items()
}
