"""Describes AMD's MIGraphX provider to the rest of epcheck."""

import re
from pathlib import Path

from epcheck.providers.base import (
    Provider,
    builds_between,
    precision_from_switches,
    toggled,
    unfinished_builds,
)
from epcheck.records.messages import Options
from epcheck.records.observations import Build
from epcheck.records.targets import Precision, TargetSpec

_BUILD_BEGINS = re.compile(r"Model Compile: Begin")
_BUILD_ENDS = re.compile(r"Model Compile: Complete")
_CACHE_OPTION = "migraphx_model_cache_dir"


class MIGraphX(Provider):
    """The MIGraphX provider. The user's own cache folder is never passed on to it."""

    name = "MIGraphXExecutionProvider"
    target_name = "migraphx"
    gpu_vendor = "AMD"
    device_memory = True
    dry_family = "migraphx"
    native_parts = ("migraphx",)
    slow_builds = True
    variable_prefixes = ("ORT_MIGRAPHX_",)
    cache_glob = "*.mxr"  # the cache's key is faulty, and loads the program of another shape
    install_hint = (
        "pip install onnxruntime-migraphx onnx in an environment of its own, "
        "and point the target's `python` at it"
    )
    device_hint = "check that rocminfo shows a GPU, and the target's options"

    def options(self, spec: TargetSpec, cache: Path | None) -> Options:
        options = dict(spec.options)
        options.pop(_CACHE_OPTION, None)
        if cache is not None:
            options[_CACHE_OPTION] = str(cache)
        if spec.precision in ("fp16", "bf16"):
            options.setdefault(f"migraphx_{spec.precision}_enable", "1")
        return options

    def other_options(self, spec: TargetSpec) -> tuple[Options, ...]:
        return (toggled(self.options(spec, None), "migraphx_fp16_enable"),)

    def precision(self, spec: TargetSpec) -> Precision:
        return precision_from_switches(spec, "migraphx")

    def builds(self, log: str) -> tuple[Build, ...]:
        return builds_between(log, _BUILD_BEGINS, _BUILD_ENDS)

    def contradiction(self, log: str) -> str | None:
        return unfinished_builds(log, _BUILD_BEGINS, _BUILD_ENDS)

    def library_hint(self, missing: dict[str, tuple[str, ...]]) -> str:
        return "install ROCm and MIGraphX from AMD, in the release that the wheel was built for"
