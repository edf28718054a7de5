"""Describes NVIDIA's CUDA provider to the rest of epcheck."""

import os
from dataclasses import replace
from pathlib import Path

from epcheck.providers.base import Provider, is_on, toggled
from epcheck.records.messages import Options
from epcheck.records.targets import Precision, TargetSpec

CUDA = "CUDAExecutionProvider"
_DRIVER_LIBRARY = "libcuda.so.1"


class Cuda(Provider):
    """The CUDA provider. TF32 is turned off unless the target asks for it."""

    name = CUDA
    target_name = "cuda"
    gpu_vendor = "NVIDIA"
    device_memory = True
    dry_family = "cuda"
    native_parts: tuple[str, ...] = ("cuda",)
    may_compile = False
    install_hint = "pip install onnxruntime-gpu, in an environment with no other onnxruntime"
    device_hint = (
        "check that nvidia-smi shows a GPU, that CUDA_VISIBLE_DEVICES doesn't hide it, "
        "and the target's options"
    )

    def options(self, spec: TargetSpec, cache: Path | None) -> Options:
        # TF32 is the provider's default, and its rounding would look like a float32 defect.
        return {"use_tf32": "1" if spec.precision == "tf32" else "0", **spec.options}

    def other_options(self, spec: TargetSpec) -> tuple[Options, ...]:
        return (toggled(self.options(spec, None), "use_tf32", "prefer_nhwc"),)

    def precision(self, spec: TargetSpec) -> Precision:
        return spec.precision or ("tf32" if is_on(spec.options.get("use_tf32")) else "fp32")

    def as_shipped(self, spec: TargetSpec) -> TargetSpec:
        """Turns TF32 back on, unless the user has chosen a precision or turned TF32 off."""
        turned_off = {**os.environ, **spec.env}.get("NVIDIA_TF32_OVERRIDE") == "0"
        chosen = spec.precision or "use_tf32" in spec.options or self.precision(spec) != "fp32"
        return spec if turned_off or chosen else replace(spec, precision="tf32")

    def library_hint(self, missing: dict[str, tuple[str, ...]]) -> str:
        return "; ".join(cuda_cures(missing))


def cuda_cures(missing: dict[str, tuple[str, ...]]) -> list[str]:
    """How to install those of the missing libraries that are NVIDIA's driver or part of CUDA."""
    cures = []
    if _DRIVER_LIBRARY in missing:
        cures.append("install NVIDIA's driver (in a container, pass the GPU in with --gpus all)")
    if any(name.startswith("libcu") and name != _DRIVER_LIBRARY for name in missing):
        cures.append("pip install 'onnxruntime-gpu[cuda,cudnn]' nvidia-cublas")
    return cures
