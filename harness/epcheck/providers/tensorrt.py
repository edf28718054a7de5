"""NVIDIA's TensorRT provider, with the CUDA provider behind it as users deploy it."""

import os
import re
from pathlib import Path

from epcheck.processes import native_log
from epcheck.providers.base import is_on
from epcheck.providers.cuda import CUDA, Cuda, cuda_cures
from epcheck.records.messages import CPU, Options, Stack
from epcheck.records.observations import Build
from epcheck.records.targets import Precision, TargetSpec

TENSORRT = "TensorrtExecutionProvider"
PROFILE_OPTIONS = ("trt_profile_min_shapes", "trt_profile_opt_shapes", "trt_profile_max_shapes")

_INFO = 1
# A timing cache would make a cold build warm, and the dumps litter the user's folder.
_WRITE_FILES = ("trt_engine_cache_", "trt_timing_cache_", "trt_dump_", "trt_ep_context_")
_BUILT = re.compile(r"TensorRT engine build for (?P<engine>.+) took: (?P<ms>\d+)ms")
_DROPS_PROFILES = re.compile(
    r"Profile shapes validation failed|format of provider option 'trt_profile_\w+' is wrong"
)
_LACKS_PROFILE = re.compile(r"has no associated shape profiles provided: ?(?P<names>[^\n]+)")


class TensorRT(Cuda):
    name = TENSORRT
    target_name = "tensorrt"
    dry_family = "tensorrt"
    native_parts = ("cuda", "tensorrt")
    default_log_severity = _INFO  # builds go to the default logger, whatever the session's level
    may_compile = True
    takes_profiles = True
    engine_glob = "*.engine"
    options_for_one_model = (*PROFILE_OPTIONS, "trt_min_subgraph_size", "trt_op_types_to_exclude")

    def options(self, spec: TargetSpec, cache: Path | None) -> Options:
        options = {
            key: _as_flag(value) if key.endswith("_enable") or value in ("true", "false") else value
            for key, value in spec.options.items()
            if not key.startswith(_WRITE_FILES)
        }
        if spec.precision in ("fp16", "bf16"):
            options.setdefault(f"trt_{spec.precision}_enable", "True")
        # The user's own cache is never used: its key ignores weights and operator types.
        options["trt_engine_cache_enable"] = str(cache is not None)
        if cache is not None:
            options["trt_engine_cache_path"] = str(cache)
        options["trt_detailed_build_log"] = "True"
        return options

    def other_options(self, spec: TargetSpec) -> tuple[Options, ...]:
        return ({"trt_op_types_to_exclude": "Relu"},)

    def compile_options(self, path: Path, embed: bool) -> Options:
        return {
            "trt_dump_ep_context_model": "True",
            "trt_ep_context_file_path": str(path),
            "trt_ep_context_embed_mode": "1" if embed else "0",
            "trt_engine_cache_enable": str(not embed),
        }

    def stack(self, spec: TargetSpec, options: Options) -> Stack:
        cuda = {
            "device_id": options.get("device_id", "0"),
            "use_tf32": "0" if self.precision(spec) == "fp32" else "1",
        }
        return (TENSORRT, options), (CUDA, cuda), (CPU, {})

    def environment(self, spec: TargetSpec) -> dict[str, str | None]:
        # Inherited variables would change options behind the target's back.
        changes: dict[str, str | None] = {
            name: None for name in os.environ if name.startswith("ORT_TENSORRT_")
        }
        if self.precision(spec) == "fp32":
            changes["NVIDIA_TF32_OVERRIDE"] = "0"  # the provider has no option for it
        return changes

    def precision(self, spec: TargetSpec) -> Precision:
        if spec.precision:
            return spec.precision
        if is_on(spec.options.get("trt_bf16_enable")):
            return "bf16"
        return "fp16" if is_on(spec.options.get("trt_fp16_enable")) else "fp32"

    def quietly(self, options: Options) -> Options:
        return options | {"trt_detailed_build_log": "False"}

    def builds(self, log: str) -> tuple[Build, ...]:
        lines = (_BUILT.match(entry.text) for entry in native_log.entries_with(log, _BUILT))
        return tuple(Build(line["engine"], int(line["ms"]) / 1000) for line in lines if line)

    def ignored_options(self, options: Options, log: str) -> dict[str, str]:
        if not native_log.entries_with(log, _DROPS_PROFILES):
            return {}
        why = "its log says that it fell back to implicit profiles"
        return {option: why for option in PROFILE_OPTIONS if option in options}

    def library_hint(self, missing: dict[str, tuple[str, ...]]) -> str:
        cures = cuda_cures(missing)
        for name, others in missing.items():
            if name.startswith("libnvinfer.so."):
                major = int(name.split(".")[2])
                install = f"pip install 'tensorrt-cu13-libs>={major},<{major + 1}'"
                if others:
                    found = others[-1].split(".")[2]
                    install = f"replace TensorRT {found} with TensorRT {major}: {install}"
                cures.append(f"{install} (tensorrt-cu12-libs for a CUDA 12 wheel)")
        return "; ".join(cures) or "reinstall TensorRT"


def _as_flag(value: str) -> str:
    """This provider alone takes no "1" for a boolean."""
    flags = {"1": "True", "true": "True", "0": "False", "false": "False"}
    return flags.get(value.lower(), value)


def can_be_named_in_profile(name: str) -> bool:
    return not set(name) & set(":,") and name == name.strip()


def tensors_lacking_profiles(error: str) -> list[str]:
    found = _LACKS_PROFILE.search(error)
    return found["names"].split(",") if found else []
