"""Describes AMD's ROCm provider to the rest of epcheck."""

from epcheck.providers.base import Provider
from epcheck.records.targets import TargetSpec


class AmdProvider(Provider):
    """What the providers on AMD's libraries share. TF32 is off unless the target asks for it."""

    gpu_vendor = "AMD"
    device_memory = True
    # These choose algorithms or number formats. Paths of kernel databases are not among them.
    variable_prefixes: tuple[str, ...] = (
        "MIOPEN_DEBUG_",
        "MIOPEN_FIND_",
        "ROCBLAS_DEFAULT_ATOMICS_MODE",
        "ROCBLAS_INTERNAL_",
        "ROCBLAS_USE_",
        "HIPBLASLT_OVERRIDE_",
        "HIPBLASLT_TUNING_OVERRIDE_",
    )
    device_hint = (
        "check that rocminfo shows a GPU, that this user may open /dev/kfd and /dev/dri, "
        "that HIP_VISIBLE_DEVICES doesn't hide it, and the target's options"
    )

    def environment(self, spec: TargetSpec) -> dict[str, str | None]:
        # MIOpen reads both, for convolutions on the GPUs that have TF32, such as the MI300.
        tf32 = "1" if spec.precision == "tf32" else "0"
        switches = {"MIOPEN_TF32_OVERRIDE": tf32, "NVIDIA_TF32_OVERRIDE": tf32}
        return super().environment(spec) | switches


class Rocm(AmdProvider):
    """The ROCm provider, which MIGraphX has replaced in newer releases of ONNX Runtime."""

    name = "ROCMExecutionProvider"
    target_name = "rocm"
    native_parts = ("rocm",)
    may_compile = False
    variable_prefixes = (*AmdProvider.variable_prefixes, "ORT_ROCM_", "ORT_TRANSFORMER_OPTIONS")
    install_hint = (
        "use the migraphx target, or point `python` at an environment with its last release, "
        "onnxruntime-rocm 1.22.2"
    )

    def library_hint(self, missing: dict[str, tuple[str, ...]]) -> str:
        return "install ROCm from AMD, in the release that the wheel was built for"
