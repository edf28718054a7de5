"""Finds and registers plugin libraries, and picks the device that a target uses in each."""

from __future__ import annotations

import gc
import importlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnxruntime as ort

from epcheck.records.messages import WorkerSetup

_NAMES_BY_FILE = {
    "onnxruntime_providers_cuda_plugin": "CudaPluginExecutionProvider",
    "onnxruntime_providers_nv_tensorrt_rtx": "NvTensorRTRTXExecutionProvider",
}


class CannotOpenError(Exception):
    """A provider can't be loaded. The message is the whole cause, ready to show to the user."""


@dataclass
class Plugin:
    """A plugin library that holds a provider."""

    setup: WorkerSetup
    path: str
    name: str
    """The name that the library is registered under."""
    device: Any = None
    """The chosen `OrtEpDevice`, while the library is registered."""

    @classmethod
    def find(cls, setup: WorkerSetup) -> Plugin:
        """Locates the library that `setup` names by its path or by its Python package."""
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
        """Registers the library with ONNX Runtime, and picks the configured device."""
        setup, before = self.setup, len(ort.get_ep_devices())
        ort.register_execution_provider_library(self.name, self.path)
        devices = [d for d in ort.get_ep_devices()[before:] if setup.provider in (None, d.ep_name)]
        if not devices:
            which = f" for {setup.provider}" if setup.provider else ""
            raise CannotOpenError(f"{Path(self.path).name} loads, but lists no device{which}")
        if setup.device >= len(devices):
            raise CannotOpenError(f"device = {setup.device}, but the library lists {len(devices)}")
        self.device = devices[setup.device]

    def unregister(self) -> None:
        # ONNX Runtime would unregister it with sessions and devices still in use, and then crash.
        self.device = None
        gc.collect()
        ort.unregister_execution_provider_library(self.name)


def _name_from_package(package: str | None) -> str | None:
    get_names = getattr(importlib.import_module(package), "get_ep_names", None) if package else None
    return str(get_names()[0]) if get_names else None


def _name_from_file(library: Path) -> str:
    """The provider's name if the file is named as ONNX Runtime's own are, else the file's stem.

    The name matters because ONNX Runtime gives special treatment to providers that it knows.
    """
    stem = library.name.partition(".")[0].lower().removeprefix("lib")
    for name in ort.get_all_providers():
        if stem == f"onnxruntime_providers_{name.removesuffix('ExecutionProvider').lower()}":
            return str(name)
    return _NAMES_BY_FILE.get(stem, library.stem)
