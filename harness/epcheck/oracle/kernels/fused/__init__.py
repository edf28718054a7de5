"""Kernels for ONNX Runtime's fused floating-point operators."""

from epcheck.oracle.kernels.kernel import Kernel

KERNELS: dict[str, Kernel] = {}
