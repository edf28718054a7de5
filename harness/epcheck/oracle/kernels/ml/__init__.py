"""Kernels for the operators of the `ai.onnx.ml` domain."""

from epcheck.oracle.kernels.kernel import Kernel

KERNELS: dict[str, Kernel] = {}
