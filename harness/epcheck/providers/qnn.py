"""Describes Qualcomm's QNN provider, built in and as a plugin, to the rest of epcheck."""

import os
import platform
import re
from pathlib import Path

from epcheck import hardware
from epcheck.providers.base import Provider, builds_between, count_lines, is_on, unfinished_builds
from epcheck.providers.switches import with_digits
from epcheck.records.messages import Options
from epcheck.records.observations import Build
from epcheck.records.targets import Precision, TargetSpec

_BUILD_BEGINS = re.compile(r"FinalizeGraphs started")
_BUILD_ENDS = re.compile(r"FinalizeGraphs completed")
_UNKNOWN_BACKEND = re.compile(r"Failed to parse 'backend_type'")
_BACKEND_LIBRARY = re.compile(r"Qnn([a-z]+)\.(?:dll|so)$", re.I)


class Qnn(Provider):
    """The QNN provider, by default on its HTP backend: the NPU, which is emulated on x86."""

    name = "QNNExecutionProvider"
    target_name = "qnn"
    package = "onnxruntime_qnn"
    install_hint = (
        "pip install onnxruntime-qnn in an environment of its own, "
        "and point the target's `python` at it"
    )
    device_hint = 'set the option backend_type to one that this machine has: "htp", "gpu" or "cpu"'

    def options(self, spec: TargetSpec, cache: Path | None) -> Options:
        options = with_digits(spec.options)
        # With no backend, the plugin takes that of its device, and finds none for a CPU.
        if not (spec.device or "backend_path" in options):
            options["backend_type"] = options.get("backend_type", "htp").lower()
        if spec.precision == "bf16":
            options.setdefault("htp_bf16_enable", "1")
        return options

    def precision(self, spec: TargetSpec) -> Precision:
        """The NPU computes float32 in float16. Its emulation does so only for a given chip."""
        if spec.precision or self._backend(spec) != "htp":
            return spec.precision or "fp32"
        if is_on(spec.options.get("htp_bf16_enable")):
            return "bf16"
        return "fp16" if _is_arm() or spec.options.get("soc_model", "0") != "0" else "fp32"

    def builds(self, log: str) -> tuple[Build, ...]:
        return builds_between(log, _BUILD_BEGINS, _BUILD_ENDS)

    def contradiction(self, log: str) -> str | None:
        return unfinished_builds(log, _BUILD_BEGINS, _BUILD_ENDS)

    def ignored_options(self, options: Options, log: str) -> dict[str, str]:
        if count_lines(log, _UNKNOWN_BACKEND):
            return {"backend_type": "it knows no such backend, and used HTP"}
        return {}

    def device(self, spec: TargetSpec, listed: str | None) -> str | None:
        """Where the backend computes, which need not be the device that the plugin `listed`."""
        backend = self._backend(spec)
        if backend == "cpu" or (backend == "htp" and not _is_arm()):
            return listed if listed and listed.endswith("CPU") else hardware.cpu_name()
        return {"htp": "Qualcomm NPU", "gpu": "Qualcomm GPU"}.get(backend, listed)

    def _backend(self, spec: TargetSpec) -> str:
        """The backend's type in lower case. Empty if the options don't tell."""
        options = self.options(spec, None)
        library = _BACKEND_LIBRARY.search(options.get("backend_path", ""))
        return (library[1] if library else options.get("backend_type", "")).lower()


def _is_arm() -> bool:
    """True on an ARM processor, also for an x86 Python that Windows emulates there."""
    names = platform.machine(), os.environ.get("PROCESSOR_IDENTIFIER", "")
    return any(name.lower().startswith(("arm", "aarch")) for name in names)
