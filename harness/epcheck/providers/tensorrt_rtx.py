"""Describes NVIDIA's TensorRT RTX provider, built in and as a plugin, to the rest of epcheck."""

import re
from pathlib import Path

from epcheck.processes import native_log
from epcheck.providers.cuda import Cuda, cuda_cures
from epcheck.providers.switches import with_digits
from epcheck.records.messages import LOG_INFO, Options
from epcheck.records.observations import Build
from epcheck.records.targets import TargetSpec

_PROFILE_OPTIONS = ("nv_profile_min_shapes", "nv_profile_opt_shapes", "nv_profile_max_shapes")
# A cache of kernels would make a cold start warm, and the dumps would litter the user's folder.
_FILE_WRITING_OPTIONS = ("nv_runtime_cache_path", "nv_dump_subgraphs")
_BUILT = re.compile(
    r"(?:\[NvTensorRTRTX EP\] )?TensorRT engine build for (?P<engine>.+) took: (?P<ms>\d+)ms"
)
_DROPS_PROFILES = re.compile(r"\[NvTensorRTRTX EP\] (Profile shapes validation|The format of)")


class TensorRTRTX(Cuda):
    """The TensorRT RTX provider. It builds each engine once, when the session is created.

    It computes in the model's own types. Only NVIDIA's variable turns its TF32 off.
    """

    name = "NvTensorRTRTXExecutionProvider"
    target_name = "nv-tensorrt-rtx"
    package = "onnxruntime_ep_nv_tensorrt_rtx"
    dry_family = None
    native_parts = ()  # the package loads the libraries that it brings
    default_log_severity = LOG_INFO  # the built-in provider logs builds to the default logger
    may_compile = True  # a run compiles the kernels for its shapes
    slow_builds = True
    options_for_one_model = (*_PROFILE_OPTIONS, "nv_op_types_to_exclude")
    install_hint = "pip install onnxruntime-ep-nv-tensorrt-rtx (with -cu12 at its end for CUDA 12)"
    device_hint = (
        "it needs an RTX GPU of compute capability 8.6, 8.9, or 12.0 and newer, and a recent "
        "driver; on another NVIDIA GPU, use the tensorrt target"
    )

    def options(self, spec: TargetSpec, cache: Path | None) -> Options:
        options = {k: v for k, v in spec.options.items() if k not in _FILE_WRITING_OPTIONS}
        return with_digits(options) | {"nv_detailed_build_log": "1"}  # builds are counted from it

    def other_options(self, spec: TargetSpec) -> tuple[Options, ...]:
        return ({"nv_op_types_to_exclude": "Relu"},)

    def quietly(self, options: Options) -> Options:
        return options | {"nv_detailed_build_log": "0"}

    def builds(self, log: str) -> tuple[Build, ...]:
        lines = (_BUILT.match(entry.text) for entry in native_log.entries_with(log, _BUILT))
        return tuple(Build(line["engine"], int(line["ms"]) / 1000) for line in lines if line)

    def ignored_options(self, options: Options, log: str) -> dict[str, str]:
        if not native_log.entries_with(log, _DROPS_PROFILES):
            return {}
        evidence = "its log says that the profile is not valid"
        return {option: evidence for option in _PROFILE_OPTIONS if option in options}

    def library_hint(self, missing: dict[str, tuple[str, ...]]) -> str:
        if any("tensorrt" in name for name in missing):
            return f'set `package = "{self.package}"` in place of `library`: it loads TensorRT RTX'
        return "; ".join(cuda_cures(missing)) or self.install_hint
