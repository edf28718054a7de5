"""Why a target won't open, and what to do about it."""

import re

from epcheck.execution.target_worker import TargetWorker
from epcheck.processes import native_log
from epcheck.processes.exit_reasons import NOT_PYTHON
from epcheck.records.messages import Installation, SetupReply
from epcheck.records.observations import WorkerFailure

_LOADER_FAILED = "Failed to load library"
_MAY_NEED_OPTIONS = (
    "the library loads and lists a device, so it may need provider options: "
    "give them as `options = { NAME = VALUE }` in the target's table"
)


def explain(
    worker: TargetWorker,
    installation: Installation | None,
    prepared: SetupReply | None,
    failure: WorkerFailure | None,
) -> tuple[str, str]:
    """The cause and the cure."""
    failure = failure or WorkerFailure("error", "start", "the worker gave no answer")
    if installation is None:
        return _interpreter(worker, failure)
    spec, provider = worker.spec, worker.provider
    if not (spec.library or spec.package or spec.provider in installation.providers):
        return _not_in_this_build(worker, installation)
    evidence = f"{failure.message}\n{failure.log_tail}"
    missing = prepared.missing_libraries if prepared else {}
    # Libraries that we can't find may still be on the provider's own search path.
    if missing and (_LOADER_FAILED in evidence or failure.kind == "crash"):
        return _missing_libraries(missing), provider.library_hint(missing)
    if f"No module named '{spec.package}'" in evidence:
        hint = provider.install_hint if provider.package else "install it, or correct `package`"
        return f"the package {spec.package} is not installed", hint
    if spec.dry and (failure.phase == "start" or failure.kind == "crash"):
        return f"the dry driver won't start: {_gist(failure)}", "use the real target"
    if spec.dry:
        return _gist(failure), "check the target's options"
    if mix := mix_warning(installation):
        return _gist(failure), mix[0]
    if failure.phase == "start" and "lists no device" not in evidence:
        return _gist(failure), "check the target's `library`, `package` and `python`"
    if prepared and prepared.plugin and not (provider.name or spec.options):
        return _gist(failure), _MAY_NEED_OPTIONS
    return _gist(failure), provider.device_hint


def mix_warning(installation: Installation) -> tuple[str, ...]:
    if len(installation.wheels) < 2:
        return ()
    wheels = " and ".join(f"{name} {version}" for name, version in installation.wheels.items())
    return (
        f"{wheels} overwrite each other's files: "
        f"pip uninstall {' '.join(installation.wheels)}, then install one of them",
    )


def _interpreter(worker: TargetWorker, failure: WorkerFailure) -> tuple[str, str]:
    python = worker.spec.python or "this environment"
    evidence = f"{failure.message}\n{failure.log_tail}"
    if lacking := re.search(r"No module named '(numpy|onnxruntime)'", evidence):
        return f"{python} has no {lacking[1]}", "install numpy and one onnxruntime wheel there"
    if failure.exception not in (None, NOT_PYTHON):
        return (
            f"onnxruntime is broken in {python}: {_gist(failure)}",
            "uninstall every onnxruntime wheel there, then install one",
        )
    return f"{python}: {_gist(failure)}", "point `python` at Python 3.10 or newer"


def _not_in_this_build(worker: TargetWorker, installation: Installation) -> tuple[str, str]:
    name, hint = worker.spec.provider, worker.provider.install_hint
    if mix := mix_warning(installation):
        return f"{name} is missing from a mix of onnxruntime wheels", mix[0]
    wheel = f"{next(iter(installation.wheels), 'onnxruntime')} {installation.version}"
    if name in installation.known_providers:
        return f"{wheel} is built without {name}", hint
    if worker.provider.name:
        return f"{name} is gone from ONNX Runtime {installation.version}", hint
    return f"{wheel} knows no {name}", f"it has: {', '.join(installation.providers)}"


def _missing_libraries(missing: dict[str, tuple[str, ...]]) -> str:
    parts = [
        f"{name} (found {', '.join(others)} instead)" if others else name
        for name, others in missing.items()
    ]
    return f"missing libraries: {', '.join(parts)}"


def _gist(failure: WorkerFailure) -> str:
    last_words = failure.log_tail.splitlines()[-1:] if failure.kind == "crash" else []
    gist = native_log.without_source_locations(": ".join([failure.message, *last_words]))[:600]
    return f"{gist}; it logged: {failure.logged[0]}" if failure.logged else gist
