"""Describes AMD's ROCm provider to the rest of epcheck."""

from epcheck.providers.base import Provider


class Rocm(Provider):
    """The ROCm provider, which MIGraphX has replaced in newer releases of ONNX Runtime."""

    name = "ROCMExecutionProvider"
    target_name = "rocm"
    gpu_vendor = "AMD"
    device_memory = True
    native_parts = ("rocm",)
    may_compile = False
    install_hint = (
        "use the migraphx target, or point `python` at an environment with its last release, "
        "onnxruntime-rocm 1.22.2"
    )
    device_hint = "check that rocminfo shows a GPU, and the target's options"

    def library_hint(self, missing: dict[str, tuple[str, ...]]) -> str:
        return "install ROCm from AMD, in the release that the wheel was built for"
