"""Describes Intel's OpenVINO provider to the rest of epcheck."""

import re
from pathlib import Path

from epcheck.providers.base import Provider, builds_between, count_lines, is_on, unfinished_builds
from epcheck.records.arithmetic import Arithmetic
from epcheck.records.messages import LOG_INFO, Options
from epcheck.records.observations import Build, WorkerFailure
from epcheck.records.targets import Precision, TargetSpec

_BUILD_BEGINS = re.compile(
    r"\[OpenVINO-EP\] ?(Starting backend initialization|Creating dynamic backend"
    r"|Model has concrete input dims)"
)
_BUILD_ENDS = re.compile(r"\[OpenVINO-EP\] ?Loaded model to the plugin")
_BACKEND_CREATED = re.compile(r"\[OpenVINO-EP\] ?Backend created for graph")
_DYNAMIC_BUILD = re.compile(r"\[OpenVINO-EP\] ?Starting backend initialization.*Dynamic Shapes")
_DEVICE_ERROR = re.compile(r"CL_[A-Z]|ZE_RESULT|intel_[gn]pu")
"""Matches an error that comes from the driver of a GPU or an NPU."""


class OpenVino(Provider):
    """The OpenVINO provider, by default on the CPU. The user's `cache_dir` is never passed on."""

    name = "OpenVINOExecutionProvider"
    target_name = "openvino"
    default_log_severity = LOG_INFO
    cache_glob = "*.blob"  # the cache's key can ignore weights
    logs_hits_as_builds = True
    options_for_one_model = ("reshape_input", "layout")
    install_hint = (
        "pip install onnxruntime-openvino in an environment of its own, "
        "and point the target's `python` at it"
    )
    device_hint = "set the option device_type to a device that is present: CPU, GPU or NPU"

    def options(self, spec: TargetSpec, cache: Path | None) -> Options:
        options = {"device_type": "CPU", **spec.options}
        options.pop("cache_dir", None)
        if cache is not None:
            options["cache_dir"] = str(cache)
        return options

    def other_options(self, spec: TargetSpec) -> tuple[Options, ...]:
        # Which precisions exist depends on the device, but every release refuses a missing device.
        return ({"device_type": "GPU.99"},)

    def precision(self, spec: TargetSpec) -> Precision:
        requested = spec.options.get("precision", "FP32" if _runs_on_cpu(spec) else "FP16")
        return spec.precision or ("fp16" if requested == "FP16" else "fp32")

    def arithmetic(self, spec: TargetSpec) -> Arithmetic:
        # Its GPU plugin has Winograd convolutions. On the CPU they are direct.
        return Arithmetic(fast_algorithms=not _runs_on_cpu(spec))

    def survives(self, error: WorkerFailure) -> bool:
        return not _DEVICE_ERROR.search(error.message)

    def builds(self, log: str) -> tuple[Build, ...]:
        return builds_between(log, _BUILD_BEGINS, _BUILD_ENDS)

    def contradiction(self, log: str) -> str | None:
        unfinished = unfinished_builds(log, _BUILD_BEGINS, _BUILD_ENDS)
        return unfinished or unfinished_builds(log, _BACKEND_CREATED, _BUILD_ENDS)

    def ignored_options(self, options: Options, log: str) -> dict[str, str]:
        if is_on(options.get("disable_dynamic_shapes")) and count_lines(log, _DYNAMIC_BUILD):
            return {"disable_dynamic_shapes": "it compiled one model for dynamic shapes"}
        return {}


def _runs_on_cpu(spec: TargetSpec) -> bool:
    return spec.options.get("device_type", "CPU") == "CPU"
