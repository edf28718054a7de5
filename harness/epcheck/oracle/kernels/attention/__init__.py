"""Kernels for ONNX Runtime's attention operators."""

from epcheck.oracle.kernels.kernel import Kernel

KERNELS: dict[str, Kernel] = {}
