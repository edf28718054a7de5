"""Describes ONNX Runtime's own CPU provider to the rest of epcheck."""

import platform

from epcheck.providers.base import Provider
from epcheck.records.messages import CPU, Options, Stack
from epcheck.records.targets import TargetSpec


class Cpu(Provider):
    """The CPU provider, which is the only provider in its sessions."""

    name = CPU
    target_name = "cpu"
    fast_algorithms = False
    may_compile = False
    float32_sums = platform.machine() in ("x86_64", "AMD64")  # on ARM it has 16-bit kernels

    def stack(self, spec: TargetSpec, options: Options) -> Stack:
        return ((CPU, options),)
