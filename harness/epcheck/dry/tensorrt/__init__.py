"""The dry driver's stand-in for TensorRT 10 (libnvinfer) and its ONNX parser.

This module has the libraries' few C functions. They create the C++ objects of the other modules,
and `objects.py` explains how those work.
"""

from epcheck.dry.builds import BuildSimulator
from epcheck.dry.call_counts import CallCounts
from epcheck.dry.cuda import install_cuda
from epcheck.dry.errors import DryUnavailable, LimitError
from epcheck.dry.program import CompileModel, ProgramCache
from epcheck.dry.provider_imports import ProviderImports, read_imports
from epcheck.dry.settings import DrySettings
from epcheck.dry.stubs import exports
from epcheck.dry.tensorrt.builder import EngineBuilder
from epcheck.dry.tensorrt.network import NetworkDefinition
from epcheck.dry.tensorrt.objects import TensorRTLibrary, TensorRTObject
from epcheck.dry.tensorrt.parser import OnnxParser
from epcheck.dry.tensorrt.runtime import TensorRTRuntime

_VERSION = 101401  # 10.14.1
# The provider opens the plugin library by name. The real one must not load on the dry driver.
_PLUGINS = ProviderImports(
    frozenset({"libnvinfer_plugin.so.10"}), frozenset({"initLibNvInferPlugins"})
)


def install_tensorrt(
    counts: CallCounts, settings: DrySettings, compile_model: CompileModel
) -> None:
    """Loads the stub library for the TensorRT and CUDA providers, and connects its functions."""
    imports = read_imports("tensorrt")
    if "libnvinfer.so.10" not in imports.sonames:
        raise DryUnavailable("the dry driver models TensorRT 10, and this provider links another")
    stubs = install_cuda(counts, imports, _PLUGINS)
    builds = BuildSimulator(settings, counts)
    library = TensorRTLibrary(
        stubs.callbacks, counts, settings, builds, ProgramCache(compile_model)
    )
    stubs.implement(_EntryPoints(library), library.fail)


class _PluginRegistry(TensorRTObject):
    """An IPluginRegistry without plugins: every method returns 0."""

    destructor_slots = ()

    def call_unlisted_slot(self, number: int) -> None:
        pass


class _Refitter(TensorRTObject):
    """An IRefitter whose methods all fail. The provider wouldn't check for a null one."""

    def call_unlisted_slot(self, number: int) -> None:
        raise LimitError("The dry driver can't refit a weight-stripped engine.")


class _ParserRefitter(_Refitter):
    """An nvonnxparser::IParserRefitter whose methods all fail."""

    destructor_slots = (5, 6)


class _EntryPoints:
    """The C functions of TensorRT's libraries. Most return the address of a new C++ object."""

    def __init__(self, library: TensorRTLibrary) -> None:
        self._library = library
        self._registry = _PluginRegistry(library)

    @exports("getInferLibVersion")
    def get_version(self) -> int:
        return _VERSION

    @exports("initLibNvInferPlugins")
    def register_plugins(self) -> bool:
        return True

    @exports("getPluginRegistry", "getBuilderPluginRegistry")
    def get_plugin_registry(self) -> int:
        return self._registry.address

    @exports("createInferBuilder_INTERNAL")
    def create_builder(self, logger: int) -> int:
        self._library.logger = logger
        return EngineBuilder(self._library).address

    @exports("createInferRuntime_INTERNAL")
    def create_runtime(self, logger: int) -> int:
        self._library.logger = logger
        return TensorRTRuntime(self._library).address

    @exports("createNvOnnxParser_INTERNAL")
    def create_parser(self, network: int) -> int:
        return OnnxParser(self._library, self._library.get(network, NetworkDefinition)).address

    @exports("createInferRefitter_INTERNAL")
    def create_refitter(self) -> int:
        return _Refitter(self._library).address

    @exports("createNvOnnxParserRefitter_INTERNAL")
    def create_parser_refitter(self) -> int:
        return _ParserRefitter(self._library).address
