"""Stands in for TensorRT 10 and its ONNX parser."""

from epcheck.dry.builds import Builds
from epcheck.dry.call_counts import CallCounts
from epcheck.dry.cuda import install_cuda
from epcheck.dry.errors import DryUnavailable, LimitError
from epcheck.dry.evaluator import CompileModel
from epcheck.dry.loader import exports
from epcheck.dry.program import Programs
from epcheck.dry.providers import Needs, find_needs
from epcheck.dry.settings import DrySettings
from epcheck.dry.tensorrt.builder import Builder
from epcheck.dry.tensorrt.network import Network
from epcheck.dry.tensorrt.objects import Interface, Library
from epcheck.dry.tensorrt.parser import OnnxParser
from epcheck.dry.tensorrt.runtime import TensorRTRuntime

_VERSION = 101401  # 10.14.1
# Opened by name. The real one must not load on top of a stand-in.
_PLUGINS = Needs(frozenset({"libnvinfer_plugin.so.10"}), frozenset({"initLibNvInferPlugins"}))


def install_tensorrt(
    ledger: CallCounts, settings: DrySettings, compile_model: CompileModel
) -> None:
    needs = find_needs(["tensorrt"])
    if "libnvinfer.so.10" not in needs.sonames:
        raise DryUnavailable("the dry driver models TensorRT 10, and this provider links another")
    stubs = install_cuda(ledger, needs, _PLUGINS)
    builds = Builds(settings, ledger)
    library = Library(stubs.callbacks, ledger, settings, builds, Programs(compile_model))
    stubs.implement(_EntryPoints(library), library.fail)


class _PluginRegistry(Interface):
    """Empty: every question is answered with 0."""

    destructors = ()

    def call_other(self, number: int) -> None:
        pass


class _Refitter(Interface):
    """It exists only to fail, because the provider doesn't check for null."""

    def call_other(self, number: int) -> None:
        raise LimitError("The dry driver can't refit a weight-stripped engine.")


class _ParserRefitter(_Refitter):
    destructors = (5, 6)


class _EntryPoints:
    def __init__(self, library: Library) -> None:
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
        return Builder(self._library).address

    @exports("createInferRuntime_INTERNAL")
    def create_runtime(self, logger: int) -> int:
        self._library.logger = logger
        return TensorRTRuntime(self._library).address

    @exports("createNvOnnxParser_INTERNAL")
    def create_parser(self, network: int) -> int:
        return OnnxParser(self._library, self._library.get(network, Network)).address

    @exports("createInferRefitter_INTERNAL")
    def create_refitter(self) -> int:
        return _Refitter(self._library).address

    @exports("createNvOnnxParserRefitter_INTERNAL")
    def create_parser_refitter(self) -> int:
        return _ParserRefitter(self._library).address
