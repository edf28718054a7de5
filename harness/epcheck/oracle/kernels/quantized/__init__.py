"""Kernels for ONNX Runtime's quantized operators."""

from epcheck.oracle.kernels.kernel import Kernel

KERNELS: dict[str, Kernel] = {}
