"""The WebGPU plugin provider."""

import re

from epcheck.processes import native_log
from epcheck.providers.base import Provider
from epcheck.records.messages import Options
from epcheck.records.observations import Build, WorkerFailure
from epcheck.records.targets import TargetSpec

# No line tells of a compile. This one tells of each dispatch, with the key of the shader cache.
_DISPATCH = re.compile(r'Starting program "(?P<key>.+)" \(')
_ANY_DISPATCH = "Starting program"
_DEVICE_ERROR = re.compile(r"(?i)lost|out of memory|validation|invalid (buffer|command)")
"""What Dawn reports. Other errors are raised before any work reaches the device."""


class WebGpu(Provider):
    name = "WebGpuExecutionProvider"
    target_name = "webgpu"
    package = "onnxruntime_ep_webgpu"
    device_memory = True
    may_compile = False  # its shaders compile within seconds
    builds_last_for_process = True
    reopens_device = True  # Dawn waits 100 ms for a thread to time out
    option_prefix = "ep.webgpuexecutionprovider."
    install_hint = "pip install onnxruntime-ep-webgpu"
    device_hint = (
        "it needs a Vulkan loader and a GPU's driver; for a software adapter, set "
        "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER=1 and point VK_DRIVER_FILES at its manifest"
    )

    def other_options(self, spec: TargetSpec) -> tuple[Options, ...]:
        usual = spec.options.get("preferredLayout", "NHWC")
        return ({"preferredLayout": "NCHW" if usual == "NHWC" else "NHWC"},)

    def survives(self, error: WorkerFailure) -> bool:
        return not _DEVICE_ERROR.search(error.message)

    def builds(self, log: str) -> tuple[Build, ...]:
        # They name no engine: a shader that the first run didn't need stalls a later one, whether
        # it is a variant of a program or another program.
        lines = map(_DISPATCH.match, native_log.texts_with(log, _ANY_DISPATCH))
        return tuple(Build(None, None, line["key"]) for line in lines if line)

    def contradiction(self, log: str) -> str | None:
        unread = log.count(_ANY_DISPATCH) - len(self.builds(log))
        return f"{unread} line(s) about a dispatch have an unknown form" if unread > 0 else None
