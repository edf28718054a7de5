"""Describes the WebGPU plugin provider to the rest of epcheck."""

import re

from epcheck.processes import native_log
from epcheck.providers.base import Provider
from epcheck.records.arithmetic import Arithmetic
from epcheck.records.messages import Options
from epcheck.records.observations import Build, WorkerFailure
from epcheck.records.targets import TargetSpec

# The provider logs no compiles. It logs each dispatch, with the key of its shader cache.
_DISPATCH = re.compile(r'Starting program "(?P<key>.+)" \(')
_ANY_DISPATCH = "Starting program"
_DEVICE_ERROR = re.compile(r"(?i)lost|out of memory|validation|invalid (buffer|command)")
"""Matches the errors of Dawn, the WebGPU library. Others come before work reaches the device."""


class WebGpu(Provider):
    """The WebGPU provider, whose builds are the compiles of its shaders."""

    name = "WebGpuExecutionProvider"
    target_name = "webgpu"
    package = "onnxruntime_ep_webgpu"
    device_memory = True
    may_compile = False  # its shaders compile within seconds
    builds_last_for_process = True
    reopens_device = True  # Dawn waits 100 ms for a thread to time out
    concurrent_sessions = False  # they share one command encoder
    option_prefix = "ep.webgpuexecutionprovider."
    install_hint = "pip install onnxruntime-ep-webgpu"
    device_hint = (
        "it needs a GPU's driver: for Direct3D 12 on Windows, for Metal on macOS, and on Linux "
        "with a Vulkan loader; for a software adapter, set "
        "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER=1 and point VK_DRIVER_FILES at its manifest"
    )

    def arithmetic(self, spec: TargetSpec) -> Arithmetic:
        return Arithmetic()  # its convolutions are direct or matrix products

    def other_options(self, spec: TargetSpec) -> tuple[Options, ...]:
        layout = spec.options.get("preferredLayout", "NHWC")
        return ({"preferredLayout": "NCHW" if layout == "NHWC" else "NHWC"},)

    def survives(self, error: WorkerFailure) -> bool:
        return not _DEVICE_ERROR.search(error.message)

    def builds(self, log: str) -> tuple[Build, ...]:
        """One entry for each dispatch, with the shader's key. Only a new key means a compile.

        The entries name no engine: a shader that the first run didn't need stalls a later run,
        whether it is a variant of a program or another program.
        """
        lines = map(_DISPATCH.match, native_log.texts_with(log, _ANY_DISPATCH))
        return tuple(Build(None, None, line["key"]) for line in lines if line)

    def contradiction(self, log: str) -> str | None:
        unparsed = log.count(_ANY_DISPATCH) - len(self.builds(log))
        return f"{unparsed} line(s) about a dispatch have an unknown form" if unparsed > 0 else None
