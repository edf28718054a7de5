"""Kernels for the operators of the `ai.onnx.ml` domain."""

from epcheck.oracle.kernels.kernel import Kernel
from epcheck.oracle.kernels.ml import features, linear, trees

KERNELS: dict[str, Kernel] = {**features.KERNELS, **linear.KERNELS, **trees.KERNELS}
