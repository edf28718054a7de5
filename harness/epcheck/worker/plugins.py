"""Plugin libraries, and the device that a target uses in each."""

from __future__ import annotations

import gc
import importlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnxruntime as ort

from epcheck.records.messages import WorkerSetup


class CannotOpenError(Exception):
    """The message is a complete cause."""


@dataclass
class Plugin:
    setup: WorkerSetup
    path: str
    name: str
    """What it is registered under."""
    device: Any = None

    @classmethod
    def find(cls, setup: WorkerSetup) -> Plugin:
        path = setup.library or importlib.import_module(setup.package or "").get_library_path()
        if not hasattr(ort, "register_execution_provider_library"):
            release = f"onnxruntime {ort.__version__}"
            raise CannotOpenError(f"{release} is too old to load plugin libraries")
        if not Path(path).is_file():
            raise CannotOpenError(f"the plugin library {path} does not exist")
        # Some libraries name their provider after the name that they are registered under.
        name = setup.provider or _name_from_package(setup.package) or _name_from_file(Path(path))
        return cls(setup, path, name)

    def register(self) -> None:
        setup, before = self.setup, len(ort.get_ep_devices())
        ort.register_execution_provider_library(self.name, self.path)
        devices = [d for d in ort.get_ep_devices()[before:] if setup.provider in (None, d.ep_name)]
        if not devices:
            wanted = f" for {setup.provider}" if setup.provider else ""
            raise CannotOpenError(f"{Path(self.path).name} loads, but lists no device{wanted}")
        if setup.device >= len(devices):
            raise CannotOpenError(f"device = {setup.device}, but the library lists {len(devices)}")
        self.device = devices[setup.device]

    def unregister(self) -> None:
        # ONNX Runtime allows it while sessions and devices are in use, and then crashes.
        self.device = None
        gc.collect()
        ort.unregister_execution_provider_library(self.name)


def _name_from_package(package: str | None) -> str | None:
    get_names = getattr(importlib.import_module(package), "get_ep_names", None) if package else None
    return str(get_names()[0]) if get_names else None


def _name_from_file(library: Path) -> str:
    """ONNX Runtime treats the providers that it knows by name in ways of their own."""
    stem = library.name.partition(".")[0].lower().removeprefix("lib")
    for name in ort.get_all_providers():
        if stem == f"onnxruntime_providers_{name.removesuffix('ExecutionProvider').lower()}":
            return str(name)
    return library.stem
