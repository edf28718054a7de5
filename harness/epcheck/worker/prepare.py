"""Make a worker ready for one provider."""

from __future__ import annotations

import importlib
import importlib.metadata
import importlib.util
import platform
from pathlib import Path
from typing import Any

import onnxruntime as ort

from epcheck.records.messages import Installation, Prepared, Setup
from epcheck.worker import sessions, vendor_libraries
from epcheck.worker.state import STATE

_VENDOR_PACKAGES = ("tensorrt", "nvidia-cuda-runtime", "nvidia-cudnn", "openvino")


class CannotOpenError(Exception):
    """The message is a complete cause."""


def describe() -> Installation:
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


def prepare(setup: Setup) -> Prepared:
    ort.set_default_logger_severity(setup.default_log_severity)
    prepared = _prepare_plugin(setup) if _is_plugin(setup) else _prepare_built_in(setup)
    STATE.provider, STATE.run_log_severity = prepared.provider, setup.run_log_severity
    return prepared


def _is_plugin(setup: Setup) -> bool:
    if setup.package and setup.provider in ort.get_available_providers():
        return importlib.util.find_spec(setup.package) is not None
    return bool(setup.library or setup.package)


def _prepare_built_in(setup: Setup) -> Prepared:
    provider = setup.provider or ""
    if provider not in ort.get_available_providers():
        raise CannotOpenError(f"this onnxruntime has no {provider}")
    if setup.dry_family:
        from epcheck import dry

        try:
            STATE.driver = dry.install(setup.dry_family, sessions.compile_silently)
        except dry.DryUnavailable as error:
            raise CannotOpenError(str(error)) from error
        return Prepared(provider)
    if not setup.native_parts:
        return Prepared(provider)
    return Prepared(
        provider,
        missing_libraries=vendor_libraries.preload(setup.native_parts),
        versions={name: d.version for name, d in _distributions(_VENDOR_PACKAGES).items()},
    )


def _prepare_plugin(setup: Setup) -> Prepared:
    path = setup.library or importlib.import_module(setup.package or "").get_library_path()
    if not hasattr(ort, "register_execution_provider_library"):
        raise CannotOpenError(f"onnxruntime {ort.__version__} is too old to load plugin libraries")
    if not Path(path).is_file():
        raise CannotOpenError(f"the plugin library {path} does not exist")
    devices = _register(path, setup)
    STATE.plugin_library = path
    if not devices:
        wanted = f" for {setup.provider}" if setup.provider else ""
        raise CannotOpenError(f"{Path(path).name} loads, but lists no device{wanted}")
    if setup.device >= len(devices):
        raise CannotOpenError(f"device = {setup.device}, but the library lists {len(devices)}")
    STATE.plugin_device = chosen = devices[setup.device]
    hardware = chosen.device
    name = hardware.metadata.get("Description") or f"{hardware.vendor} {hardware.type.name}"
    version = chosen.ep_metadata.get("version")
    return Prepared(
        chosen.ep_name,
        device=name,
        device_memory=chosen.memory_info(ort.OrtDeviceMemoryType.DEFAULT) is not None,
        versions={"plugin": version} if version else {},
    )


def _register(path: str, setup: Setup) -> list[Any]:
    """Load a plugin library and return the devices that it adds."""
    # Some libraries name their provider after the name that they are registered under.
    name = setup.provider or _name_from_package(setup.package) or Path(path).stem
    before = len(ort.get_ep_devices())
    ort.register_execution_provider_library(name, path)
    added = ort.get_ep_devices()[before:]
    return [device for device in added if setup.provider in (None, device.ep_name)]


def _name_from_package(package: str | None) -> str | None:
    get_names = getattr(importlib.import_module(package), "get_ep_names", None) if package else None
    return str(get_names()[0]) if get_names else None


def _distributions(prefixes: tuple[str, ...]) -> dict[str, importlib.metadata.Distribution]:
    named = ((dist.metadata["Name"] or "", dist) for dist in importlib.metadata.distributions())
    normalized = ((name.lower().replace("_", "-"), dist) for name, dist in named)
    return {name: dist for name, dist in normalized if name.startswith(prefixes)}
