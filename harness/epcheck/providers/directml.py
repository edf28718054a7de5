"""Describes Microsoft's DirectML provider to the rest of epcheck."""

from pathlib import Path

from epcheck.providers.base import Provider, is_on
from epcheck.records.messages import Options
from epcheck.records.targets import TargetSpec

DIRECTML = "DmlExecutionProvider"
ONE_THREAD_PER_SESSION = "DirectML allows only one thread at a time to run a session"


class DirectML(Provider):
    """The DirectML provider. It logs no compiles, and has no cache of its own.

    ONNX Runtime itself turns off memory patterns and parallel execution, which it doesn't support.
    """

    name = DIRECTML
    target_name = "directml"
    device_memory = True
    install_hint = (
        "on Windows, pip install onnxruntime-directml in an environment of its own, "
        "and point the target's `python` at it"
    )
    device_hint = (
        "it needs a GPU with a DirectX 12 driver, and refuses the software adapter (WARP); "
        "the option device_id picks an adapter"
    )

    def options(self, spec: TargetSpec, cache: Path | None) -> Options:
        options = dict(spec.options)
        if options.get("disable_metacommands") in ("0", "1"):  # the provider refuses digits
            options["disable_metacommands"] = str(is_on(options["disable_metacommands"]))
        return options

    def other_options(self, spec: TargetSpec) -> tuple[Options, ...]:
        # No option shows in a session's numbers on every GPU, but a missing adapter is refused.
        return ({"device_id": "99"},)
