"""Handles a worker's first requests: describing its onnxruntime, and loading a provider."""

from __future__ import annotations

import importlib.util
import platform
import sys
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import onnxruntime as ort

from epcheck.records.messages import Installation, SetupReply, WorkerSetup
from epcheck.worker import custom_ops, sessions
from epcheck.worker.plugins import CannotOpenError, Plugin
from epcheck.worker.state import STATE

if TYPE_CHECKING:
    from importlib.metadata import Distribution

_CUDA, _DIRECTML = "CUDAExecutionProvider", "DmlExecutionProvider"
_VENDOR_PACKAGES = ("tensorrt", "nvidia-cuda-runtime", "nvidia-cudnn", "openvino")


def describe() -> Installation:
    """Describes the Python and the onnxruntime that this process has."""
    return Installation(
        python=platform.python_version(),
        version=ort.__version__,
        providers=tuple(ort.get_available_providers()),
        known_providers=tuple(ort.get_all_providers()),
        wheels={
            name: dist.version
            for name, dist in _distributions(("onnxruntime", "ort-")).items()
            if any(file.as_posix() == "onnxruntime/__init__.py" for file in dist.files or ())
        },
    )


def prepare(setup: WorkerSetup) -> SetupReply:
    """Loads the provider of `setup`, and the other members of its stack."""
    ort.set_default_logger_severity(setup.default_log_severity)
    first, *behind = [
        _prepare_plugin(member) if _is_plugin(member) else _prepare_built_in(member)
        for member in (setup, *setup.later_members)
    ]
    STATE.provider, STATE.run_log_severity = first.provider, setup.run_log_severity
    STATE.session_options = setup.session_options
    custom_ops.load(setup.custom_op_libraries)
    STATE.other_providers = tuple(member.provider for member in behind)
    return replace(first, later_members=tuple(behind))


def _is_plugin(setup: WorkerSetup) -> bool:
    """True if the provider comes from a plugin library. An installed package beats a built-in."""
    # The built-in CUDA provider has a target of its own, and must not pass for the plugin.
    if setup.package and setup.provider in set(ort.get_available_providers()) - {_CUDA}:
        return importlib.util.find_spec(setup.package) is not None
    return bool(setup.library or setup.package)


def _prepare_built_in(setup: WorkerSetup) -> SetupReply:
    """Loads what a built-in provider needs: a dry driver, or the vendor's libraries."""
    provider = setup.provider or ""
    if provider not in ort.get_available_providers():
        raise CannotOpenError(f"this onnxruntime has no {provider}")
    if setup.dry_family:
        from epcheck import dry

        try:
            STATE.driver = STATE.driver or dry.install(setup.dry_family, sessions.compile_silently)
        except dry.DryUnavailable as error:
            raise CannotOpenError(str(error)) from error
        return SetupReply(provider)
    missing, versions = _load_vendor_libraries(setup)
    device = _adapter_names() if provider == _DIRECTML else None
    return SetupReply(provider, device=device, missing_libraries=missing, versions=versions)


def _load_vendor_libraries(setup: WorkerSetup) -> tuple[dict[str, tuple[str, ...]], dict[str, str]]:
    """Returns the libraries that are missing, and the versions of the vendor's packages."""
    if not setup.native_parts:
        return {}, {}
    from epcheck.worker import vendor_libraries

    versions = {name: dist.version for name, dist in _distributions(_VENDOR_PACKAGES).items()}
    return vendor_libraries.preload(setup.native_parts), versions


def _adapter_names() -> str | None:
    """The adapters that DirectML may choose from. Releases before 1.22 list none."""
    devices = ort.get_ep_devices() if hasattr(ort, "get_ep_devices") else []
    return " or ".join(_name_of(d.device) for d in devices if d.ep_name == _DIRECTML) or None


def _name_of(device: Any) -> str:
    return str(device.metadata.get("Description") or f"{device.vendor} {device.type.name}")


def _prepare_plugin(setup: WorkerSetup) -> SetupReply:
    """Registers a plugin library, and describes its device and versions."""
    plugin = Plugin.find(setup)
    missing, versions = _load_vendor_libraries(setup)
    plugin.register()
    STATE.plugins[setup.provider or setup.library or setup.package or ""] = plugin
    if version := plugin.device.ep_metadata.get("version"):
        versions["plugin"] = version
    # A library may report the same version in every release of its package.
    released = getattr(sys.modules.get(setup.package or ""), "__version__", None)
    if setup.package and isinstance(released, str) and released != version:
        versions[setup.package] = released
    return SetupReply(
        plugin.device.ep_name,
        device=_name_of(plugin.device.device),
        missing_libraries=missing,
        device_memory=plugin.device.memory_info(ort.OrtDeviceMemoryType.DEFAULT) is not None,
        versions=versions,
        plugin=True,
    )


def _distributions(prefixes: tuple[str, ...]) -> dict[str, Distribution]:
    """The installed distributions whose normalized name starts with one of the prefixes."""
    from importlib.metadata import distributions  # late, as most workers never ask

    named = ((dist.metadata["Name"] or "", dist) for dist in distributions())
    normalized = ((name.lower().replace("_", "-"), dist) for name, dist in named)
    return {name: dist for name, dist in normalized if name.startswith(prefixes)}
