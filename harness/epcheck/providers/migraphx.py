"""AMD's MIGraphX provider."""

import re
from pathlib import Path

from epcheck.providers.base import Provider, builds_between, flipped, is_on, unfinished_builds
from epcheck.records.messages import Options
from epcheck.records.observations import Build
from epcheck.records.targets import Precision, TargetSpec

_BEGIN = re.compile(r"Model Compile: Begin")
_END = re.compile(r"Model Compile: Complete")
_CACHE = "migraphx_model_cache_dir"


class MIGraphX(Provider):
    name = "MIGraphXExecutionProvider"
    target_name = "migraphx"
    gpu_vendor = "AMD"
    device_memory = True
    dry_family = "migraphx"
    native_parts = ("migraphx",)
    cache_glob = "*.mxr"  # its key is faulty, and loads the program of another shape
    install_hint = (
        "pip install onnxruntime-migraphx onnx in an environment of its own, "
        "and point the target's `python` at it"
    )
    device_hint = "check that rocminfo shows a GPU, and the target's options"

    def options(self, spec: TargetSpec, cache: Path | None) -> Options:
        options = dict(spec.options)
        options.pop(_CACHE, None)
        if cache is not None:
            options[_CACHE] = str(cache)
        if spec.precision in ("fp16", "bf16"):
            options.setdefault(f"migraphx_{spec.precision}_enable", "1")
        return options

    def other_options(self, spec: TargetSpec) -> tuple[Options, ...]:
        return (flipped(self.options(spec, None), "migraphx_fp16_enable"),)

    def environment(self, spec: TargetSpec) -> dict[str, str | None]:
        return {"ORT_MIGRAPHX_MODEL_CACHE_PATH": None}

    def precision(self, spec: TargetSpec) -> Precision:
        if spec.precision:
            return spec.precision
        if is_on(spec.options.get("migraphx_bf16_enable")):
            return "bf16"
        return "fp16" if is_on(spec.options.get("migraphx_fp16_enable")) else "fp32"

    def builds(self, log: str) -> tuple[Build, ...]:
        return builds_between(log, _BEGIN, _END)

    def contradiction(self, log: str) -> str | None:
        return unfinished_builds(log, _BEGIN, _END)

    def library_hint(self, missing: dict[str, tuple[str, ...]]) -> str:
        return "install ROCm and MIGraphX from AMD, in the release that the wheel was built for"
