"""Stand-in GPU drivers, on which the real CUDA, TensorRT and MIGraphX providers run without a GPU.

Importing this package loads only the standard library. See docs/dry-drivers.md.
"""

from epcheck.dry.call_counts import DriverReport
from epcheck.dry.driver import Driver, install, why_unavailable
from epcheck.dry.errors import FAULT_EXIT, FAULT_MARK, DryUnavailable
from epcheck.dry.evaluator import CompileModel

__all__ = [
    "FAULT_EXIT",
    "FAULT_MARK",
    "CompileModel",
    "Driver",
    "DriverReport",
    "DryUnavailable",
    "install",
    "why_unavailable",
]
