"""The WebGPU plugin provider."""

from epcheck.providers.base import Provider


class WebGpu(Provider):
    name = "WebGpuExecutionProvider"
    target_name = "webgpu"
    package = "onnxruntime_ep_webgpu"
    device_memory = True
    may_compile = False  # its shaders compile within seconds
    install_hint = "pip install onnxruntime-ep-webgpu"
    device_hint = (
        "it needs a Vulkan loader and a GPU's driver; for a software adapter, set "
        "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER=1 and point VK_DRIVER_FILES at its manifest"
    )
