"""Kernels for ONNX Runtime's quantized operators."""

from epcheck.oracle.kernels.kernel import Kernel
from epcheck.oracle.kernels.quantized import gather, matmul_nbits

KERNELS: dict[str, Kernel] = {**gather.KERNELS, **matmul_nbits.KERNELS}
