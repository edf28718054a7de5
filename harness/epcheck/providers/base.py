"""What the harness needs to know about a provider. The defaults suit any vendor's."""

import re
from pathlib import Path

from epcheck.processes import native_log
from epcheck.records.messages import CPU, Options, Stack
from epcheck.records.observations import Build, WorkerFailure
from epcheck.records.targets import Precision, TargetSpec

_WARNING = 2


class Provider:
    name: str | None = None
    target_name = ""
    package: str | None = None
    """The plugin package that it comes in."""
    gpu_vendor: str | None = None
    device_memory = False
    dry_family: str | None = None
    native_parts: tuple[str, ...] = ()
    default_log_severity = _WARNING
    may_compile = True
    """Whether a run can hide a build, and so gets the build's time limit."""
    takes_profiles = False
    engine_glob: str | None = None
    """Its engines in the cache folder that all checks use. None where they use no cache."""
    cache_glob: str | None = None
    """Likewise for a cache that is not to be trusted, and is used only to test it."""
    logs_hits_as_builds = False
    """With a cache, its log can't tell a build from a load."""
    builds_last_for_process = False
    """What it has built serves later sessions, so only a new process builds it again."""
    reopens_device = False
    """It closes its device with the last session, and is slow at that."""
    option_prefix: str | None = None
    """Of the option names in its library, for a plugin that is silent about unknown options."""
    options_for_one_model: tuple[str, ...] = ()
    """Options that name a model's tensors or shape its partitions. Probes run without them."""
    install_hint = "install an onnxruntime build that has it, and point `python` at that"
    device_hint = "check the device, its driver and the target's options"

    def options(self, spec: TargetSpec, cache: Path | None) -> Options:
        return dict(spec.options)

    def other_options(self, spec: TargetSpec) -> tuple[Options, ...]:
        """Changes to the options that show in a session's nodes or numbers, or are refused."""
        return ()

    def compile_options(self, path: Path, embed: bool) -> Options:
        """What makes it write an EPContext model, where the session's own options don't."""
        return {}

    def stack(self, spec: TargetSpec, options: Options) -> Stack:
        """The providers of a session, in order of priority."""
        return (spec.entry, options), (CPU, {})

    def environment(self, spec: TargetSpec) -> dict[str, str | None]:
        """Variables to set in its workers; None removes one."""
        return {}

    def precision(self, spec: TargetSpec) -> Precision:
        return spec.precision or "fp32"

    def as_shipped(self, spec: TargetSpec) -> TargetSpec:
        """The target with the provider's own defaults, where the other checks turn one off."""
        return spec

    def quietly(self, options: Options) -> Options:
        """Without those that only make it log."""
        return options

    def builds(self, log: str) -> tuple[Build, ...] | None:
        """The builds that a log tells of. None if this provider doesn't log them."""
        return None

    def survives(self, error: WorkerFailure) -> bool:
        """Whether its device is known to be sound after that error, so that the worker may stay."""
        return False

    def contradiction(self, log: str) -> str | None:
        """How the log of one successful request shows that it lacks lines about builds."""
        return None

    def ignored_options(self, options: Options, log: str) -> dict[str, str]:
        """The options that the log of a session's creation shows to be ignored, and how."""
        return {}

    def library_hint(self, missing: dict[str, tuple[str, ...]]) -> str:
        return "install them, or add their folder to LD_LIBRARY_PATH in the target's `env`"


def is_on(value: str | None) -> bool:
    return (value or "").lower() in ("1", "true")


def flipped(options: Options, *switches: str) -> Options:
    return {switch: "0" if is_on(options.get(switch)) else "1" for switch in switches}


def count_lines(log: str, pattern: re.Pattern[str]) -> int:
    return sum(bool(pattern.match(entry.text)) for entry in native_log.entries_with(log, pattern))


def unfinished_builds(log: str, begin: re.Pattern[str], end: re.Pattern[str]) -> str | None:
    begun, ended = count_lines(log, begin), count_lines(log, end)
    return f"the log has {begun} build(s) begin and {ended} end" if begun > ended else None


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
