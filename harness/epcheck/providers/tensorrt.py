"""Describes NVIDIA's TensorRT provider to the rest of epcheck."""

import re
from pathlib import Path

from epcheck.processes import native_log
from epcheck.providers.base import is_on, precision_from_switches
from epcheck.providers.cuda import CUDA, Cuda, cuda_cures
from epcheck.records.messages import CPU, LOG_INFO, Options, Stack
from epcheck.records.observations import Build
from epcheck.records.targets import Precision, TargetSpec

TENSORRT = "TensorrtExecutionProvider"
PROFILE_OPTIONS = ("trt_profile_min_shapes", "trt_profile_opt_shapes", "trt_profile_max_shapes")

# The user's options with these prefixes are dropped: a timing cache would make a cold build warm,
# the dumps would litter the user's folder, and encrypted engines have other file names.
_FILE_WRITING_PREFIXES = (
    *("trt_engine_cache_", "trt_timing_cache_", "trt_dump_", "trt_ep_context_"),
    "trt_engine_decryption_",
)
_OTHER_BOOLEANS = (
    *("trt_engine_hw_compatible", "trt_force_sequential_engine_build", "trt_force_timing_cache"),
    *("trt_int8_use_native_calibration_table", "trt_layer_norm_fp32_fallback"),
)
"""The boolean options whose names don't end in `_enable`."""
_CALIBRATION_TABLE = "trt_int8_calibration_table_name"
_LIBRARY = re.compile(r"(?:lib)?nv(?:infer|onnxparser)(?:_plugin)?(?:\.so\.|_)(?P<major>\d+)")
"""Matches TensorRT's libraries on Linux and Windows: libnvinfer.so.10, nvinfer_10.dll."""
_BUILT = re.compile(r"TensorRT engine build for (?P<engine>.+) took: (?P<ms>\d+)ms")
_DROPS_PROFILES = re.compile(
    r"Profile shapes validation failed|format of provider option 'trt_profile_\w+' is wrong"
)
_LACKS_PROFILE = re.compile(r"has no associated shape profiles provided: ?(?P<names>[^\n]+)")


class TensorRT(Cuda):
    """The TensorRT provider, followed by the CUDA provider as in a real deployment."""

    name = TENSORRT
    target_name = "tensorrt"
    dry_family = "tensorrt"
    native_parts = ("cuda", "tensorrt")
    default_log_severity = LOG_INFO  # builds go to the default logger, whatever the session's level
    may_compile = True
    slow_builds = True
    reloads_builder = True
    takes_profiles = True
    engine_glob = "*.engine"
    options_for_one_model = (*PROFILE_OPTIONS, "trt_min_subgraph_size", "trt_op_types_to_exclude")
    variable_prefixes: tuple[str, ...] = (*Cuda.variable_prefixes, "ORT_TENSORRT_")

    def options(self, spec: TargetSpec, cache: Path | None) -> Options:
        options = {}
        for key, value in spec.options.items():
            if not key.startswith(_FILE_WRITING_PREFIXES):
                is_boolean = key.endswith("_enable") or key in _OTHER_BOOLEANS
                is_boolean = is_boolean or value in ("true", "false")
                options[key] = _as_boolean(value) if is_boolean else value
        # A replayed graph reads and writes only the device buffers that were bound at its capture.
        if is_on(options.get("trt_cuda_graph_enable")):
            del options["trt_cuda_graph_enable"]
        if spec.precision in ("fp16", "bf16"):
            options.setdefault(f"trt_{spec.precision}_enable", "True")
        # The user's own cache is never used: its key ignores weights and operator types.
        options["trt_engine_cache_enable"] = str(cache is not None)
        if cache is not None:
            options["trt_engine_cache_path"] = str(cache)
        # Builds are counted and timed from this log.
        options["trt_detailed_build_log"] = "True"
        return options

    def other_options(self, spec: TargetSpec) -> tuple[Options, ...]:
        return ({"trt_op_types_to_exclude": "Relu"},)

    def timing_cache_options(self, folder: Path) -> Options:
        return {"trt_timing_cache_enable": "True", "trt_timing_cache_path": str(folder)}

    def compile_options(self, path: Path, embed: bool) -> Options:
        return {
            "trt_dump_ep_context_model": "True",
            "trt_ep_context_file_path": str(path),
            "trt_ep_context_embed_mode": "1" if embed else "0",
            "trt_engine_cache_enable": str(not embed),
        }

    def context_path_options(self, path: Path) -> Options:
        return {"trt_ep_context_file_path": str(path)}

    def stack(self, spec: TargetSpec, options: Options) -> Stack:
        if table := options.get(_CALIBRATION_TABLE):
            # The provider looks for the table in the engine cache's folder, which epcheck replaces.
            path = Path(spec.options.get("trt_engine_cache_path", ""), table)
            options = options | {_CALIBRATION_TABLE: str(path.absolute())}
        cuda = {
            "device_id": options.get("device_id", "0"),
            "use_tf32": "0" if self.precision(spec) == "fp32" else "1",
        }
        return (TENSORRT, options), (CUDA, cuda), (CPU, {})

    def environment(self, spec: TargetSpec) -> dict[str, str | None]:
        changes = super().environment(spec)
        if self.precision(spec) == "fp32":
            changes["NVIDIA_TF32_OVERRIDE"] = "0"  # the provider has no option to turn TF32 off
        return changes

    def precision(self, spec: TargetSpec) -> Precision:
        return precision_from_switches(spec, "trt")

    def quietly(self, options: Options) -> Options:
        return options | {"trt_detailed_build_log": "False"}

    def builds(self, log: str) -> tuple[Build, ...]:
        lines = (_BUILT.match(entry.text) for entry in native_log.entries_with(log, _BUILT))
        return tuple(Build(line["engine"], int(line["ms"]) / 1000) for line in lines if line)

    def ignored_options(self, options: Options, log: str) -> dict[str, str]:
        if not native_log.entries_with(log, _DROPS_PROFILES):
            return {}
        evidence = "its log says that it fell back to implicit profiles"
        return {option: evidence for option in PROFILE_OPTIONS if option in options}

    def library_hint(self, missing: dict[str, tuple[str, ...]]) -> str:
        cures = cuda_cures(missing)
        for name, other_versions in missing.items():
            if library := _LIBRARY.match(name):
                major = int(library["major"])
                install = f"pip install 'tensorrt-cu13-libs>={major},<{major + 1}'"
                if other_versions and (other := _LIBRARY.match(other_versions[-1])):
                    installed = other["major"]
                    install = f"replace TensorRT {installed} with TensorRT {major}: {install}"
                cures.append(f"{install} (tensorrt-cu12-libs for a CUDA 12 wheel)")
                break  # one package has all of them
        return "; ".join(cures) or "reinstall TensorRT"


def _as_boolean(value: str) -> str:
    """Spells a boolean as "True" or "False". Unlike other providers, TensorRT refuses "1"."""
    flags = {"1": "True", "true": "True", "0": "False", "false": "False"}
    return flags.get(value.lower(), value)


def can_be_named_in_profile(name: str) -> bool:
    """True if a tensor's name can be written in the `name:shape,...` syntax of a profile."""
    return not set(name) & set(":,") and name == name.strip()


def tensors_lacking_profiles(error: str) -> list[str]:
    """The inputs that the provider's error message names as missing from the profile."""
    match = _LACKS_PROFILE.search(error)
    return match["names"].split(",") if match else []
