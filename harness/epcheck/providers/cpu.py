"""Describes ONNX Runtime's own CPU provider to the rest of epcheck."""

import platform

from epcheck.providers.base import Provider
from epcheck.records.arithmetic import Arithmetic
from epcheck.records.messages import CPU, Options, Stack
from epcheck.records.targets import TargetSpec


class Cpu(Provider):
    """The CPU provider, which is the only provider in its sessions."""

    name = CPU
    target_name = "cpu"
    may_compile = False

    def arithmetic(self, spec: TargetSpec) -> Arithmetic:
        # On ARM it has 16-bit kernels.
        return Arithmetic(float32_sums=platform.machine() in ("x86_64", "AMD64"))

    def stack(self, spec: TargetSpec, options: Options) -> Stack:
        return ((CPU, options),)
