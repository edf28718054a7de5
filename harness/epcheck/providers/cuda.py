"""Describes NVIDIA's CUDA provider, built in and as a plugin, to the rest of epcheck."""

import os
import re
from dataclasses import replace
from pathlib import Path

from epcheck.providers.base import Provider, is_on, toggled
from epcheck.records.messages import Options
from epcheck.records.targets import Precision, TargetSpec

CUDA = "CUDAExecutionProvider"
TF32_OVERRIDE = "NVIDIA_TF32_OVERRIDE"
_DRIVER_LIBRARY = re.compile(r"libcuda\.so|libnvidia-ml\.so|nvcuda\.dll|nvml\.dll", re.I)
_CUDA_LIBRARY = re.compile(r"(lib)?(cublas|cudart|cudnn|cufft|curand|nvrtc|nvjitlink)", re.I)
_CUBLAS = re.compile(r"(?:lib)?cublas(?:Lt)?(?:\.so\.|64_)(?P<major>\d+)", re.I)


class Cuda(Provider):
    """The CUDA provider. TF32 is turned off unless the target asks for it."""

    name: str | None = CUDA
    target_name = "cuda"
    gpu_vendor = "NVIDIA"
    device_memory = True
    dry_family: str | None = "cuda"
    native_parts: tuple[str, ...] = ("cuda",)
    may_compile = False
    # They change the precision of float32, or keep tuned kernels from one process to the next.
    variable_prefixes: tuple[str, ...] = (TF32_OVERRIDE, "CUBLAS_EMULAT", "ORT_CUDA_")
    install_hint = "pip install onnxruntime-gpu, in an environment with no other onnxruntime"
    device_hint = (
        "check that nvidia-smi shows a GPU, that CUDA_VISIBLE_DEVICES doesn't hide it, "
        "and the target's options"
    )

    def options(self, spec: TargetSpec, cache: Path | None) -> Options:
        # TF32 is the provider's default, and its rounding would look like a float32 defect.
        options = {"use_tf32": "1" if spec.precision == "tf32" else "0", **spec.options}
        # A replayed graph reads and writes only the device buffers that were bound at its capture.
        if is_on(options.get("enable_cuda_graph")):
            del options["enable_cuda_graph"]
        return options

    def other_options(self, spec: TargetSpec) -> tuple[Options, ...]:
        return (toggled(self.options(spec, None), "use_tf32", "prefer_nhwc"),)

    def environment(self, spec: TargetSpec) -> dict[str, str | None]:
        changes = super().environment(spec)
        # Each kernel must apply `use_tf32` itself, but NVIDIA's libraries all obey the variable.
        option_decides = spec.tf32_by_option or is_on(spec.options.get("use_tf32"))
        if self.precision(spec) == "fp32" and not option_decides:
            changes[TF32_OVERRIDE] = "0"
        return changes

    def precision(self, spec: TargetSpec) -> Precision:
        return spec.precision or ("tf32" if is_on(spec.options.get("use_tf32")) else "fp32")

    def as_shipped(self, spec: TargetSpec) -> TargetSpec:
        """Turns TF32 back on, unless the user has chosen a precision or turned TF32 off."""
        turned_off = {**os.environ, **spec.env}.get(TF32_OVERRIDE) == "0"
        chosen = spec.precision or "use_tf32" in spec.options or self.precision(spec) != "fp32"
        return spec if turned_off or chosen else replace(spec, precision="tf32")

    def library_hint(self, missing: dict[str, tuple[str, ...]]) -> str:
        return "; ".join(cuda_cures(missing)) or super().library_hint(missing)


class CudaPlugin(Cuda):
    """The CUDA provider as a plugin. It has the built-in one's name, kernels and main options."""

    target_name = "cuda-plugin"
    package = "onnxruntime_ep_cuda"
    dry_family = None  # a plugin lists only the GPUs that ONNX Runtime finds on the bus
    install_hint = "install onnxruntime-ep-cuda13, or onnxruntime-ep-cuda12 for CUDA 12"


def cuda_cures(missing: dict[str, tuple[str, ...]]) -> list[str]:
    """How to install those of the missing libraries that are NVIDIA's driver or part of CUDA."""
    cures = []
    if any(map(_DRIVER_LIBRARY.match, missing)):
        cures.append("install NVIDIA's driver (in a container, pass the GPU in with --gpus all)")
    if any(map(_CUDA_LIBRARY.match, missing)):
        # The extras suit the installed wheel's release of CUDA, but they leave out cuBLAS.
        cure = "pip install 'onnxruntime-gpu[cuda,cudnn]'"
        if cublas := next(filter(None, map(_CUBLAS.match, missing)), None):
            major = cublas["major"]
            cure += " nvidia-cublas-cu12" if major == "12" else f" 'nvidia-cublas~={major}.0'"
        cures.append(cure)
    return cures
