"""Why a target won't open, and what to do about it."""

import re

from epcheck.records.messages import Installation, Prepared
from epcheck.records.observations import Trouble
from epcheck.runner import native_log
from epcheck.runner.endings import NOT_PYTHON
from epcheck.trials.station import Station

_LOADER_FAILED = "Failed to load library"
_MAY_NEED_OPTIONS = (
    "the library loads and lists a device, so it may need provider options: "
    "give them as `options = { NAME = VALUE }` in the target's table"
)


def explain(
    station: Station,
    installation: Installation | None,
    prepared: Prepared | None,
    trouble: Trouble | None,
) -> tuple[str, str]:
    """The cause and the cure."""
    trouble = trouble or Trouble("error", "start", "the worker gave no answer")
    if installation is None:
        return _interpreter(station, trouble)
    spec, provider = station.spec, station.provider
    if not (spec.library or spec.package or spec.provider in installation.providers):
        return _not_in_this_build(station, installation)
    evidence = f"{trouble.message}\n{trouble.log_tail}"
    missing = prepared.missing_libraries if prepared else {}
    # Libraries that we can't find may still be on the provider's own search path.
    if missing and (_LOADER_FAILED in evidence or trouble.kind == "crash"):
        return _missing_libraries(missing), provider.library_hint(missing)
    if f"No module named '{spec.package}'" in evidence:
        hint = provider.install_hint if provider.package else "install it, or correct `package`"
        return f"the package {spec.package} is not installed", hint
    if spec.dry and (trouble.phase == "start" or trouble.kind == "crash"):
        return f"the dry driver won't start: {_gist(trouble)}", "use the real target"
    if spec.dry:
        return _gist(trouble), "check the target's options"
    if mix := mix_warning(installation):
        return _gist(trouble), mix[0]
    if trouble.phase == "start" and "lists no device" not in evidence:
        return _gist(trouble), "check the target's `library`, `package` and `python`"
    if prepared and prepared.plugin and not (provider.name or spec.options):
        return _gist(trouble), _MAY_NEED_OPTIONS
    return _gist(trouble), provider.device_hint


def mix_warning(installation: Installation) -> tuple[str, ...]:
    if len(installation.wheels) < 2:
        return ()
    wheels = " and ".join(f"{name} {version}" for name, version in installation.wheels.items())
    return (
        f"{wheels} overwrite each other's files: "
        f"pip uninstall {' '.join(installation.wheels)}, then install one of them",
    )


def _interpreter(station: Station, trouble: Trouble) -> tuple[str, str]:
    python = station.spec.python or "this environment"
    evidence = f"{trouble.message}\n{trouble.log_tail}"
    if lacking := re.search(r"No module named '(numpy|onnxruntime)'", evidence):
        return f"{python} has no {lacking[1]}", "install numpy and one onnxruntime wheel there"
    if trouble.exception not in (None, NOT_PYTHON):
        return (
            f"onnxruntime is broken in {python}: {_gist(trouble)}",
            "uninstall every onnxruntime wheel there, then install one",
        )
    return f"{python}: {_gist(trouble)}", "point `python` at Python 3.10 or newer"


def _not_in_this_build(station: Station, installation: Installation) -> tuple[str, str]:
    name, hint = station.spec.provider, station.provider.install_hint
    if mix := mix_warning(installation):
        return f"{name} is missing from a mix of onnxruntime wheels", mix[0]
    wheel = f"{next(iter(installation.wheels), 'onnxruntime')} {installation.version}"
    if name in installation.known_providers:
        return f"{wheel} is built without {name}", hint
    if station.provider.name:
        return f"{name} is gone from ONNX Runtime {installation.version}", hint
    return f"{wheel} knows no {name}", f"it has: {', '.join(installation.providers)}"


def _missing_libraries(missing: dict[str, tuple[str, ...]]) -> str:
    parts = [
        f"{name} (found {', '.join(others)} instead)" if others else name
        for name, others in missing.items()
    ]
    return f"missing libraries: {', '.join(parts)}"


def _gist(trouble: Trouble) -> str:
    last_words = trouble.log_tail.splitlines()[-1:] if trouble.kind == "crash" else []
    gist = native_log.without_source_locations(": ".join([trouble.message, *last_words]))[:600]
    return f"{gist}; it logged: {trouble.logged[0]}" if trouble.logged else gist
