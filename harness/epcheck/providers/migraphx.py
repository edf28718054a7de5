"""Describes AMD's MIGraphX provider to the rest of epcheck."""

import re
from pathlib import Path

from epcheck.providers.base import (
    builds_between,
    is_on,
    precision_from_switches,
    toggled,
    unfinished_builds,
)
from epcheck.providers.rocm import AmdProvider
from epcheck.records.messages import Options
from epcheck.records.observations import Build
from epcheck.records.targets import Precision, TargetSpec

_BUILD_BEGINS = re.compile(r"Model Compile: Begin")
_BUILD_ENDS = re.compile(r"Model Compile: Complete")
_CACHE_OPTION = "migraphx_model_cache_dir"
_SWITCHES_16_BIT = ("migraphx_fp16_enable", "migraphx_bf16_enable")
_SWITCHES_8_BIT = ("migraphx_int8_enable", "migraphx_fp8_enable")
_CALIBRATION_OPTION = "migraphx_int8_calibration_table_name"


class MIGraphX(AmdProvider):
    """The MIGraphX provider. The user's own cache folder is never passed on to it."""

    name = "MIGraphXExecutionProvider"
    target_name = "migraphx"
    dry_family = "migraphx"
    native_parts = ("migraphx",)
    slow_builds = True
    variable_prefixes = (
        *AmdProvider.variable_prefixes,
        "ORT_MIGRAPHX_",
        "MIGRAPHX_DISABLE_",
        "MIGRAPHX_ENABLE_",
        "MIGRAPHX_MLIR_ENABLE_",
        "MIGRAPHX_MLIR_USE_",
        "MIGRAPHX_REWRITE_",
        "MIGRAPHX_SET_",
        "MIGRAPHX_SPLIT_",
        "MIGRAPHX_USE_",
    )
    cache_glob = "*.mxr"  # the cache's key is faulty, and loads the program of another shape
    install_hint = (
        "pip install onnxruntime-migraphx onnx in an environment of its own, "
        "and point the target's `python` at it"
    )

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
        options = self.options(spec, None)
        if all(is_on(options.get(switch)) for switch in _SWITCHES_16_BIT):
            return "fp32"  # the provider turns both off
        return precision_from_switches(spec, "migraphx")

    def ignored_options(self, options: Options, log: str) -> dict[str, str]:
        ignored: dict[str, str] = {}
        for switches in (_SWITCHES_16_BIT, _SWITCHES_8_BIT):
            if all(is_on(options.get(switch)) for switch in switches):
                ignored |= dict.fromkeys(switches, "they exclude each other")
        for switch in _SWITCHES_8_BIT:
            if is_on(options.get(switch)) and not options.get(_CALIBRATION_OPTION):
                ignored[switch] = f"it quantizes nothing without {_CALIBRATION_OPTION}"
        return ignored

    def builds(self, log: str) -> tuple[Build, ...]:
        return builds_between(log, _BUILD_BEGINS, _BUILD_ENDS)

    def contradiction(self, log: str) -> str | None:
        return unfinished_builds(log, _BUILD_BEGINS, _BUILD_ENDS)

    def library_hint(self, missing: dict[str, tuple[str, ...]]) -> str:
        return "install ROCm and MIGraphX from AMD, in the release that the wheel was built for"
