"""The interface that describes an execution provider, and helpers for its subclasses."""

import os
import re
from pathlib import Path

from epcheck.processes import native_log
from epcheck.records.arithmetic import Arithmetic
from epcheck.records.messages import CPU, LOG_WARNING, Options, Stack
from epcheck.records.observations import Build, WorkerFailure
from epcheck.records.targets import Precision, TargetSpec


class Provider:
    """What epcheck needs to know about a provider to configure it and to read its log.

    The defaults suit any vendor's provider. Each built-in provider has a subclass.
    """

    name: str | None = None
    """ONNX Runtime's name for the provider. None if epcheck doesn't know the provider."""
    target_name = ""
    package: str | None = None
    """The Python package that has the provider, if it is a plugin."""
    gpu_vendor: str | None = None
    device_memory = False
    """True if the provider's tensors live in memory other than the host's."""
    dry_family: str | None = None
    """The family of the dry driver that can stand in for the vendor's libraries."""
    native_parts: tuple[str, ...] = ()
    """The `libonnxruntime_providers_*` libraries whose dependencies a worker must preload."""
    default_log_severity = LOG_WARNING
    """The level that ONNX Runtime's default logger needs for builds to show in the log."""
    may_compile = True
    """True if a run may include an engine build, and so gets the build's time limit."""
    slow_builds = False
    """True if even a small engine takes seconds to build."""
    takes_profiles = False
    """True if the provider accepts TensorRT's optimization profiles."""
    engine_glob: str | None = None
    """Matches the engine files in the cache folder that all checks share. None if they use none."""
    cache_glob: str | None = None
    """Matches the engine files of an untrustworthy cache, which is turned on only to test it."""
    logs_hits_as_builds = False
    """True if loading from the cache logs the same lines as a build."""
    builds_last_for_process = False
    """True if later sessions reuse what was built, so that only a new process builds it again."""
    reopens_device = False
    """True if the provider closes its device with the last session, and is slow to do so."""
    reloads_builder = False
    """True if the provider unloads its builder with the last session, and loads it slowly."""
    concurrent_sessions = True
    """False if it is known that two of the provider's sessions can't run at the same time."""
    option_prefix: str | None = None
    """The prefix of the option names in a plugin's library, if it ignores unknown ones silently."""
    options_for_one_model: tuple[str, ...] = ()
    """Options that name a model's tensors or shape its partitions. Probes run without them."""
    variable_prefixes: tuple[str, ...] = ()
    """The starts of the names of environment variables that change what the provider computes."""
    install_hint = "install an onnxruntime build that has it, and point `python` at that"
    """The cure that is shown if the provider is not installed."""
    device_hint = "check the device, its driver and the target's options"
    """The cure that is shown if the provider is installed, but can't run a model."""

    def options(self, spec: TargetSpec, cache: Path | None) -> Options:
        """The provider options for a session, with `cache` as the cache folder or caching off."""
        return dict(spec.options)

    def other_options(self, spec: TargetSpec) -> tuple[Options, ...]:
        """Changes to the options that show in a session's nodes or numbers, or are refused.

        The isolation check gives them to another session, to see whether they leak.
        """
        return ()

    def timing_cache_options(self, folder: Path) -> Options:
        """The options that keep kernel timings in `folder`, to speed up later builds, if any."""
        return {}

    def compile_options(self, path: Path, embed: bool) -> Options:
        """The provider options for writing an EPContext model, if session options don't do it."""
        return {}

    def context_path_options(self, path: Path) -> Options:
        """The provider options that say where an EPContext model that is loaded from bytes lies."""
        return {}

    def stack(self, spec: TargetSpec, options: Options) -> Stack:
        """The providers of a session with their options, in order of priority."""
        return (spec.entry, options), (CPU, {})

    def environment(self, spec: TargetSpec) -> dict[str, str | None]:
        """The environment variables to set in the target's workers. None removes a variable."""
        # Inherited variables would override the target's options unseen.
        return {name: None for name in os.environ if name.startswith(self.variable_prefixes)}

    def precision(self, spec: TargetSpec) -> Precision:
        """The precision that the target computes in: as declared, or as its options imply."""
        return spec.precision or "fp32"

    def arithmetic(self, spec: TargetSpec) -> Arithmetic:
        """What the tolerance must allow for. Unless more is known, that is what a GPU may do."""
        return Arithmetic(fast_algorithms=True)

    def as_shipped(self, spec: TargetSpec) -> TargetSpec:
        """The target with the provider's defaults that epcheck usually turns off, such as TF32."""
        return spec

    def quietly(self, options: Options) -> Options:
        """The options, with those turned off that only make the provider log more."""
        return options

    def builds(self, log: str) -> tuple[Build, ...] | None:
        """The engine builds that a log records. None if this provider doesn't log its builds."""
        return None

    def survives(self, error: WorkerFailure) -> bool:
        """True if the device is known to be sound after this error, so the worker can be kept."""
        return False

    def contradiction(self, log: str) -> str | None:
        """Why the log of a successful request can't be trusted to show every build, or None."""
        return None

    def ignored_options(self, options: Options, log: str) -> dict[str, str]:
        """The options that the log of a session's creation shows to be ignored, and how."""
        return {}

    def library_hint(self, missing: dict[str, tuple[str, ...]]) -> str:
        """The cure for the vendor's libraries that could not be loaded.

        `missing` maps each of their sonames to the other major versions that are installed.
        """
        return "install them, or add their folder to LD_LIBRARY_PATH (PATH on Windows) in `env`"


def is_on(value: str | None) -> bool:
    """True if the value of a boolean provider option turns it on."""
    return (value or "").lower() in ("1", "true")


def toggled(options: Options, *switches: str) -> Options:
    """Options that give each of the boolean `switches` the opposite of its value in `options`."""
    return {switch: "0" if is_on(options.get(switch)) else "1" for switch in switches}


def precision_from_switches(spec: TargetSpec, prefix: str) -> Precision:
    """The declared precision, else the one that `PREFIX_bf16_enable` or `_fp16_enable` turns on."""
    if spec.precision:
        return spec.precision
    if is_on(spec.options.get(f"{prefix}_bf16_enable")):
        return "bf16"
    return "fp16" if is_on(spec.options.get(f"{prefix}_fp16_enable")) else "fp32"


def count_lines(log: str, pattern: re.Pattern[str]) -> int:
    """The number of log entries whose text starts with a match of `pattern`."""
    return sum(bool(pattern.match(entry.text)) for entry in native_log.entries_with(log, pattern))


def unfinished_builds(log: str, begin: re.Pattern[str], end: re.Pattern[str]) -> str | None:
    """A message if the log has more lines that begin a build than lines that end one."""
    begun, ended = count_lines(log, begin), count_lines(log, end)
    return f"the log shows {begun} build(s) begun and {ended} ended" if begun > ended else None


def builds_between(log: str, begin: re.Pattern[str], end: re.Pattern[str]) -> tuple[Build, ...]:
    """One build for each line that ends one, timed from the line that began it."""
    builds = []
    began = None
    for entry in native_log.entries_with(log, begin, end):
        if begin.match(entry.text):
            began = entry
        elif end.match(entry.text):
            builds.append(Build(None, entry.seconds_since(began) if began else None))
            began = None
    return tuple(builds)
