"""Explains to the user why a target can't be opened.

Each explanation is a pair of a cause and a cure, which `doctor` and the reports show.
"""

import re

from epcheck.execution.target_worker import TargetWorker
from epcheck.processes import native_log
from epcheck.processes.exit_reasons import NOT_PYTHON
from epcheck.records.messages import CUSTOM_OPS_KEY, Installation, SetupReply
from epcheck.records.observations import WorkerFailure
from epcheck.records.targets import TargetSpec
from epcheck.targets import cuda_compatibility

_MAY_NEED_OPTIONS = (
    "the library loads and lists a device, so it may need provider options: "
    "give them as `options = { NAME = VALUE }` in the target's table"
)
_MAY_NEED_ENV = "variables that its driver needs, such as LD_LIBRARY_PATH, go in the target's `env`"
_MAX_SUMMARY_LENGTH = 600
_NOT_FOUND = re.compile(r'[\w.+-]+(?=: cannot open shared object file|" which is missing)')


def explain_interpreter(spec: TargetSpec, failure: WorkerFailure) -> tuple[str, str]:
    """The cause and the cure, for a target whose interpreter can't start or import onnxruntime."""
    python = spec.python or "this environment"
    evidence = f"{failure.message}\n{failure.log_tail}"
    if module := re.search(r"No module named '(numpy|onnxruntime)'", evidence):
        return f"{python} has no {module[1]}", "install numpy and one onnxruntime wheel there"
    if failure.exception is not None and failure.exception != NOT_PYTHON:
        return (
            f"onnxruntime is broken in {python}: {_summary(failure)}",
            "uninstall every onnxruntime wheel there, then install one",
        )
    return f"{python}: {_summary(failure)}", "point `python` at Python 3.10 or newer"


def explain_absent_provider(worker: TargetWorker, installation: Installation) -> tuple[str, str]:
    """The cause and the cure, for a built-in provider that the installed onnxruntime lacks."""
    name, hint = worker.spec.provider, worker.provider.install_hint
    if conflict := wheel_conflict(installation):
        return f"{name} is missing from a mix of onnxruntime wheels", conflict
    wheel = f"{next(iter(installation.wheels), 'onnxruntime')} {installation.version}"
    if name in installation.known_providers:
        return f"{wheel} is built without {name}", hint
    if worker.provider.name:
        return f"{name} is gone from ONNX Runtime {installation.version}", hint
    available = ", ".join(installation.providers)
    return f"{wheel} knows no {name}", f"set `provider` to one that it has: {available}"


def explain_failure(
    worker: TargetWorker,
    installation: Installation,
    setup: SetupReply | None,
    failure: WorkerFailure,
) -> tuple[str, str]:
    """The cause and the cure, for a provider that failed to load or to run a probe.

    `setup` is the worker's reply after loading the provider, or None if it didn't get that far.
    """
    spec, provider, summary = worker.spec, worker.provider, _summary(failure)
    evidence = f"{failure.message}\n{failure.log_tail}"
    missing = setup.missing_libraries if setup else {}
    if setup is None and CUSTOM_OPS_KEY not in failure.message:  # a plugin that doesn't load
        missing = dict.fromkeys(_NOT_FOUND.findall(failure.message), ())
    # This comes first, since installing the wheel's libraries wouldn't help.
    is_nvidia = provider.gpu_vendor == "NVIDIA" and not spec.dry
    if is_nvidia and (explanation := cuda_compatibility.explain(spec, evidence)):
        return explanation
    # A library that epcheck can't find may still be on the provider's own search path.
    failed_to_load = "Failed to load library" in evidence or "Error loading" in evidence
    if missing and (failed_to_load or failure.kind == "crash"):
        return _describe_missing(missing), provider.library_hint(missing)
    if f"No module named '{spec.package}'" in evidence:
        hint = provider.install_hint if provider.package else "install it, or correct `package`"
        return f"the package {spec.package} is not installed", hint
    if CUSTOM_OPS_KEY in failure.message:
        return summary, "each library must export RegisterCustomOps, and suit this onnxruntime"
    if spec.dry and (failure.phase == "start" or failure.kind == "crash"):
        return f"the dry driver won't start: {summary}", "use the real target"
    if spec.dry:
        return summary, "check the target's options"
    return summary, wheel_conflict(installation) or _likely_cure(worker, setup, failure)


def _likely_cure(worker: TargetWorker, setup: SetupReply | None, failure: WorkerFailure) -> str:
    """What to check on a real target, for a failure whose cause is not known."""
    provider = worker.provider
    if "lists no device" in failure.message + failure.log_tail:
        return f"{provider.device_hint}; {_MAY_NEED_ENV}"
    if failure.phase == "start":
        return "check the target's `library`, `package` and `python`"
    if setup and setup.plugin and not (provider.name or worker.spec.options):
        return _MAY_NEED_OPTIONS
    return provider.device_hint


def wheel_conflict(installation: Installation) -> str | None:
    """A warning with its cure, if several onnxruntime wheels are installed in one environment."""
    if len(installation.wheels) < 2:
        return None
    wheels = " and ".join(f"{name} {version}" for name, version in installation.wheels.items())
    return (
        f"{wheels} overwrite each other's files: "
        f"pip uninstall {' '.join(installation.wheels)}, then install one of them"
    )


def _describe_missing(missing: dict[str, tuple[str, ...]]) -> str:
    parts = [
        f"{name} (found {', '.join(other_versions)} instead)" if other_versions else name
        for name, other_versions in missing.items()
    ]
    return f"missing libraries: {', '.join(parts)}"


def _summary(failure: WorkerFailure) -> str:
    """The failure's message, with the last log line of a crash and the first logged error."""
    last_line = failure.log_tail.splitlines()[-1:] if failure.kind == "crash" else []
    text = ": ".join([failure.message, *last_line])
    text = native_log.without_source_locations(text)[:_MAX_SUMMARY_LENGTH]
    return f"{text}; it logged: {failure.logged[0]}" if failure.logged else text
