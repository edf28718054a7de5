"""Describes Apple's Core ML provider to the rest of epcheck."""

from pathlib import Path

from epcheck import hardware
from epcheck.providers.base import Provider, is_on
from epcheck.providers.switches import with_digits
from epcheck.records.messages import Options
from epcheck.records.targets import Precision, TargetSpec


class CoreML(Provider):
    """The Core ML provider. Its inputs and outputs are in the host's memory.

    Its builds are not counted, because Core ML compiles again for a new shape with no log line.
    """

    name = "CoreMLExecutionProvider"
    target_name = "coreml"
    install_hint = "on macOS, pip install onnxruntime"
    device_hint = "check the options ModelFormat and MLComputeUnits; MLProgram needs macOS 12"

    def options(self, spec: TargetSpec, cache: Path | None) -> Options:
        options = with_digits(spec.options)
        options.pop("ModelCacheDirectory", None)  # the cache's key ignores weights
        if spec.precision == "fp32" and not _is_on_cpu(spec):
            options.setdefault("ModelFormat", "MLProgram")
        return options

    def other_options(self, spec: TargetSpec) -> tuple[Options, ...]:
        # Core ML may run a small model on the CPU whatever is asked, but this value is refused.
        return ({"MLComputeUnits": "None"},)

    def precision(self, spec: TargetSpec) -> Precision:
        """An ML program keeps its types. A neural network is float16, except on the CPU."""
        is_typed = spec.options.get("ModelFormat") == "MLProgram"
        sums_in_fp16 = is_on(spec.options.get("AllowLowPrecisionAccumulationOnGPU"))
        is_fp32 = _is_on_cpu(spec) or (is_typed and not sums_in_fp16)
        return spec.precision or ("fp32" if is_fp32 else "fp16")

    def device(self, spec: TargetSpec, listed: str | None) -> str:
        """The chip, and which of its units Core ML may choose from."""
        return f"{hardware.cpu_name()} ({spec.options.get('MLComputeUnits', 'ALL')} compute units)"


def _is_on_cpu(spec: TargetSpec) -> bool:
    return spec.options.get("MLComputeUnits") == "CPUOnly"
