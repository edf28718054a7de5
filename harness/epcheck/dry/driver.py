"""Installs one family of stand-ins in this process."""

import importlib
import os
import platform
import sys

from epcheck.dry.call_counts import CallCounts, DriverReport
from epcheck.dry.errors import DryUnavailable
from epcheck.dry.evaluator import CompileModel
from epcheck.dry.settings import read_settings

FAMILIES = ("cuda", "tensorrt", "migraphx")


class Driver:
    """An installed stand-in. It lasts as long as the process."""

    def __init__(self, ledger: CallCounts) -> None:
        self._ledger = ledger

    def take_report(self) -> DriverReport:
        """What happened since the last call."""
        return self._ledger.take()


def why_unavailable() -> str | None:
    """Why no dry driver can work on this platform, or None."""
    system, machine = platform.system(), platform.machine()
    if (system, machine) != ("Linux", "x86_64"):
        found = f"{system} {machine}"
    elif sys.maxsize < 1 << 32:
        found = "a 32-bit Python"
    elif platform.libc_ver()[0] != "glibc":
        found = "a Linux with another C library"
    else:
        return None
    return f"dry drivers need Linux x86-64 with glibc, and this is {found}"


def install(family: str, compile_model: CompileModel) -> Driver:
    """Put a family's stand-ins in place of the vendor's libraries.

    Call it once in a process, before the first session. "tensorrt" includes "cuda".
    """
    if family not in FAMILIES:
        raise DryUnavailable(f"there is no dry driver {family!r}, only {', '.join(FAMILIES)}")
    if reason := why_unavailable():
        raise DryUnavailable(reason)
    settings = read_settings(os.environ)

    # Imported late: these need glibc, and two of the families need onnx.
    from epcheck.dry import loader

    if loader.is_loaded(loader.SONAME):
        raise DryUnavailable("a dry driver is already installed in this process")
    ledger = CallCounts()
    if family == "cuda":
        from epcheck.dry.cuda import install_cuda

        install_cuda(ledger)
    elif family == "tensorrt":
        _require_onnx(family)
        from epcheck.dry.tensorrt import install_tensorrt

        install_tensorrt(ledger, settings, compile_model)
    else:
        _require_onnx(family)
        from epcheck.dry.migraphx import install_migraphx

        install_migraphx(ledger, settings, compile_model)
    return Driver(ledger)


def _require_onnx(family: str) -> None:
    try:
        importlib.import_module("epcheck.dry.protos")
    except ImportError as error:
        raise DryUnavailable(
            f"the {family} dry driver needs onnx ({error}); "
            f"install it with: {sys.executable} -m pip install onnx"
        ) from error
