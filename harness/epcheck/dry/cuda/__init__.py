"""Stands in for the CUDA runtime and driver, cuBLAS, cuDNN and cuFFT. Kernels do nothing."""

from epcheck.dry.call_counts import CallCounts
from epcheck.dry.cuda import libraries, runtime
from epcheck.dry.device import Device
from epcheck.dry.errors import DryUnavailable
from epcheck.dry.loader import Stubs, is_loaded
from epcheck.dry.providers import Needs, find_needs

_CUDNN = "libcudnn.so.9"
# Providers open these by name. 1.22 and older crash in a static initialiser without libcuda.
_OPENED_BY_NAME = frozenset(
    {"libcuda.so.1", _CUDNN, "libcudnn.so", "libcufft.so.11", "libcufft.so.12", "libcufft.so"}
)


def install_cuda(ledger: CallCounts, *others: Needs) -> Stubs:
    """`others` are the needs of providers that build on CUDA."""
    needs = [find_needs(["cuda"]), *others]
    sonames = _OPENED_BY_NAME.union(*(need.sonames for need in needs))
    symbols = [symbol for need in needs for symbol in need.symbols]
    version = _cuda_major_version(sonames)
    if is_loaded(_CUDNN):
        raise DryUnavailable(f"the real {_CUDNN} is already loaded; install the dry driver first")

    def launch() -> None:
        ledger.count("kernel_launches")

    stubs = Stubs(sonames, symbols, ledger, runtime.ERROR_NOT_SUPPORTED)
    device = Device()
    stubs.ignore(runtime.WITHOUT_EFFECT + libraries.WITHOUT_EFFECT)
    stubs.route(runtime.CREATE_HANDLE + libraries.CREATE_HANDLE, device.new_handle)
    stubs.route(runtime.COMPUTE + libraries.COMPUTE, launch)
    stubs.implement(device)
    stubs.implement(runtime.CudaRuntime(device, version))
    stubs.implement(libraries.Libraries(device))
    return stubs


def _cuda_major_version(sonames: frozenset[str]) -> int:
    for version in runtime.PROPERTIES_BY_VERSION:
        if f"libcudart.so.{version}" in sonames:
            return version
    known = " or ".join(map(str, runtime.PROPERTIES_BY_VERSION))
    raise DryUnavailable(f"the dry driver models CUDA {known}, and this onnxruntime links neither")
