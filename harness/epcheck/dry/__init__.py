"""The dry driver: a stand-in for the GPU libraries of CUDA, TensorRT and MIGraphX.

ONNX Runtime's real provider binaries run on it without a GPU. `install` loads stub libraries under
the vendor's names, and their functions call Python code in `cuda/`, `tensorrt/` or `migraphx/`. See
docs/dry-drivers.md.

Importing this package loads only the standard library.
"""

import importlib
import os
import platform
import sys
from typing import TYPE_CHECKING

from epcheck.dry.call_counts import CallCounts, DriverReport
from epcheck.dry.errors import FAULT_MARK, DryUnavailable
from epcheck.dry.settings import read_settings

if TYPE_CHECKING:
    from epcheck.dry.program import CompileModel

__all__ = ["FAULT_MARK", "Driver", "DryUnavailable", "install", "why_unavailable"]

FAMILIES = ("cuda", "tensorrt", "migraphx")


class Driver:
    """The installed dry driver. It lasts as long as the process."""

    def __init__(self, counts: CallCounts) -> None:
        self._counts = counts

    def take_report(self) -> DriverReport:
        """Returns what the dry driver was asked to do since the last report."""
        return self._counts.take()


def why_unavailable() -> str | None:
    """The reason why the dry driver can't work on this platform, or None if it can."""
    system, machine = platform.system(), platform.machine()
    if (system, machine) != ("Linux", "x86_64"):
        this_platform = f"{system} {machine}"
    elif sys.maxsize < 1 << 32:
        this_platform = "a 32-bit Python"
    elif platform.libc_ver()[0] != "glibc":
        this_platform = "a Linux with another C library"
    else:
        return None
    return f"dry drivers need Linux x86-64 with glibc, and this is {this_platform}"


def install(family: str, compile_model: "CompileModel") -> Driver:
    """Puts the dry driver in place of one family of vendor libraries.

    Call this once in a process, before the first session. The family "tensorrt" includes "cuda".
    `compile_model` makes the evaluators that run engines in place of the GPU.
    """
    if family not in FAMILIES:
        raise DryUnavailable(f"there is no dry driver {family!r}, only {', '.join(FAMILIES)}")
    if reason := why_unavailable():
        raise DryUnavailable(reason)
    settings = read_settings(os.environ)

    # Imported late: these need glibc, and two of the families need onnx.
    from epcheck.dry.stubs import SONAME, is_loaded

    if is_loaded(SONAME):
        raise DryUnavailable("a dry driver is already installed in this process")
    counts = CallCounts()
    if family == "cuda":
        from epcheck.dry.cuda import install_cuda

        install_cuda(counts)
    elif family == "tensorrt":
        _require_onnx(family)
        from epcheck.dry.tensorrt import install_tensorrt

        install_tensorrt(counts, settings, compile_model)
    else:
        _require_onnx(family)
        from epcheck.dry.migraphx import install_migraphx

        install_migraphx(counts, settings, compile_model)
    return Driver(counts)


def _require_onnx(family: str) -> None:
    try:
        importlib.import_module("epcheck.dry.protos")
    except ImportError as error:
        raise DryUnavailable(
            f"the {family} dry driver needs onnx ({error}); "
            f"install it with: {sys.executable} -m pip install onnx"
        ) from error
