"""The dry driver's stand-in for the CUDA runtime and driver, cuBLAS, cuDNN and cuFFT.

Memory and copies work. Kernel launches are counted, but compute nothing.
"""

from epcheck.dry.call_counts import CallCounts
from epcheck.dry.cuda import libraries, runtime
from epcheck.dry.device import DryDevice
from epcheck.dry.errors import DryUnavailable
from epcheck.dry.provider_imports import ProviderImports, read_imports
from epcheck.dry.stubs import StubLibrary, is_loaded

_CUDNN = "libcudnn.so.9"
# Providers open these by name. ONNX Runtime 1.22 and older crash in a static initialiser without
# libcuda.
_OPENED_BY_NAME = frozenset(
    {"libcuda.so.1", _CUDNN, "libcudnn.so", "libcufft.so.11", "libcufft.so.12", "libcufft.so"}
)


def install_cuda(counts: CallCounts, *others: ProviderImports) -> StubLibrary:
    """Loads the stub library for the CUDA provider, and connects its functions.

    `others` are the imports of providers that build on CUDA. The library exports their symbols too,
    and the caller implements them.
    """
    imports = [read_imports("cuda"), *others]
    sonames = _OPENED_BY_NAME.union(*(provider.sonames for provider in imports))
    symbols = [symbol for provider in imports for symbol in provider.symbols]
    version = _cuda_major_version(sonames)
    if is_loaded(_CUDNN):
        raise DryUnavailable(f"the real {_CUDNN} is already loaded; install the dry driver first")

    def count_launch() -> None:
        counts.count("kernel_launches")

    stubs = StubLibrary(sonames, symbols, counts, runtime.ERROR_NOT_SUPPORTED)
    device = DryDevice()
    stubs.ignore(runtime.WITHOUT_EFFECT + libraries.WITHOUT_EFFECT)
    stubs.route(runtime.CREATE_HANDLE + libraries.CREATE_HANDLE, device.new_handle)
    stubs.route(runtime.COMPUTE + libraries.COMPUTE, count_launch)
    stubs.implement(device)
    stubs.implement(runtime.CudaRuntime(device, version))
    stubs.implement(libraries.MathLibraries(device))
    return stubs


def _cuda_major_version(sonames: frozenset[str]) -> int:
    for version in runtime.PROPERTIES_BY_VERSION:
        if f"libcudart.so.{version}" in sonames:
            return version
    known = " or ".join(map(str, runtime.PROPERTIES_BY_VERSION))
    raise DryUnavailable(f"the dry driver models CUDA {known}, and this onnxruntime links neither")
