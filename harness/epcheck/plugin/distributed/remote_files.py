"""Sends a run's files to a pytest-xdist worker on another host.

The host keeps them in a *mirror*: a temporary folder, under which each file has the absolute path
that it has on the controller's machine.
"""

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomlkit

from epcheck.config.file import Config, load_config
from epcheck.config.settings import Settings
from epcheck.errors import InputError
from epcheck.loading import userdata
from epcheck.loading.external import files_of_case
from epcheck.plugin.distributed.connections import base_folder
from epcheck.records.messages import CUSTOM_OPS_KEY
from epcheck.textfiles import read_toml

_CHUNK_BYTES = 1 << 23
# This runs on the worker's host before pytest does. It checks the version, then writes the files.
_RECEIVER = """
import atexit, os, shutil, socket, tempfile
try:
    import epcheck, epcheck.shipped
    version = epcheck.__version__
except ImportError:
    version = None
if version != channel.receive():
    channel.send({"version": version})
else:
    root = tempfile.mkdtemp(prefix="epcheck-mirror-")
    atexit.register(shutil.rmtree, root, True)  # in case pytest never starts
    channel.send({"root": root, "cwd": os.getcwd(), "host": socket.gethostname(),
                  "cases": str(epcheck.shipped.CASES)})
    for path, data in iter(channel.receive, None):
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "ab") as file:
            file.write(data)
        channel.send(None)
"""


class RemoteFiles:
    """One worker's copy of the models, data, configuration and baselines."""

    def __init__(self, gateway: Any, version: str) -> None:
        """Makes the mirror. Raises `InputError` unless the host has this version of epcheck."""
        self._channel = gateway.remote_exec(_RECEIVER)
        self._channel.send(version)
        reply: dict[str, str] = self._channel.receive()
        if "root" not in reply:
            installed = reply["version"] or "none"
            raise InputError(f"its Python needs epcheck {version}, and has {installed}")
        self.host, self.mirror, self.shipped_cases = reply["host"], reply["root"], reply["cases"]
        self._base_folder = base_folder(gateway.spec, reply["cwd"])
        self._added_flags: list[str] = []
        """The flags that the worker's repeat commands will have, though the user gave none."""
        self._sent: set[str] = set()

    def send(self, given: Mapping[str, Any], settings: Settings, folder: Path) -> dict[str, Any]:
        """Sends every file, and returns the options that the worker must use in place of ours."""
        user_cases = [case for case in settings.cases if not case.shipped]
        for case in user_cases:
            for path in files_of_case(case.path):
                self._copy(path)
        options: dict[str, Any] = {
            "path": [self._remote_path(path) for path in given.get("path", ())],
            "baseline": [self._copy(path) for path in given.get("baseline", ())],
            "input": [self._copy_input(text) for text in given.get("input", ())],
            "shape-log": self._copy(given["shape-log"]) if given.get("shape-log") else None,
            "save": self._remote_path(given["save"]) if given.get("save") else None,
            "ids": {self._remote_path(case.path): case.id for case in user_cases},
            "config": self._copy_config(given.get("config"), folder),
        }
        self._channel.send(None)
        self._channel.waitclose()
        return {name: value for name, value in options.items() if value}

    def with_local_paths(self, value: Any) -> Any:
        """Rewrites the mirror's paths in a result's plain data as the user knows them."""
        if isinstance(value, dict):
            return {key: self.with_local_paths(entry) for key, entry in value.items()}
        if not isinstance(value, str) or self.mirror not in value:
            return value
        for flag in self._added_flags:
            value = value.replace(flag, "")
        if value.startswith(("epcheck ", "pytest ")):  # a command, which takes relative paths
            value = value.replace(self._remote_path(Path.cwd()) + "/", "")
        return value.replace(self.mirror, "")

    def _copy_config(self, given: str | None, folder: Path) -> str:
        """Sends the configuration with its paths rewritten, and returns its remote path.

        Even an empty one is sent, so that a file that happens to be on the host doesn't apply.
        """
        config = load_config(given, folder)
        root = read_toml(config.path) if config.path else {}
        root = root.get("tool", {}).get("epcheck", root)
        for table in (root, *root.get("targets", {}).values()):
            for key in table.keys() & {"python", "free_threaded_python", "library"}:
                table[key] = self._program_path(table[key], config, is_library=key == "library")
        if libraries := root.get(CUSTOM_OPS_KEY):
            paths = [libraries] if isinstance(libraries, str) else libraries
            root[CUSTOM_OPS_KEY] = [self._program_path(p, config, is_library=True) for p in paths]
        for table in root.get("cases", {}).values():
            for key in table.keys() & {"inputs", "shape_log"}:
                table[key] = self._copy_named_files(table[key], config)
        if paths := config.run.get("paths"):
            root["run"]["paths"] = [self._remote_path(config.locate(path)) for path in paths]
        remote_path = self._remote_path(config.path or folder / "epcheck.toml")
        self._append(remote_path, tomlkit.dumps(root).encode())
        if not given:
            self._added_flags = [f" --config {remote_path}", f" --ep-config={remote_path}"]
        return remote_path

    def _program_path(self, path: str, config: Config, is_library: bool) -> str:
        """The host's path for an interpreter or a library.

        Only a library with a relative path is sent. Anything else must be on the host already.
        """
        if Path(path).is_absolute() or path.startswith("~"):
            return path
        if is_library and config.locate(path).is_file():
            return self._copy(config.locate(path))
        return f"{self._base_folder}/{path}" if is_library or "/" in path else path

    def _copy_named_files(self, value: Any, config: Config) -> Any:
        """Sends each file that a configuration value names, and returns it with remote paths."""
        if isinstance(value, dict):
            return {key: self._copy_named_files(entry, config) for key, entry in value.items()}
        with contextlib.suppress(OSError):  # text that is too long for a file name
            if isinstance(value, str) and config.locate(value).is_file():
                return self._copy(config.locate(value))
        return value

    def _copy_input(self, text: str) -> str:
        """Sends the file of an `--input` value, if it names one, and returns the worker's value."""
        prefix, file = "", text
        if "=" in text and not os.path.isfile(text):  # noqa: PTH113
            name, _, file = text.partition("=")
            prefix = f"{name}="
        file = file.strip()
        if not file.lower().endswith(userdata.SUFFIXES):
            return text
        return prefix + self._copy(Path(file).expanduser())

    def _remote_path(self, path: str | Path) -> str:
        absolute = Path(path).resolve() if ".." in Path(path).parts else Path(path).absolute()
        return "/".join([self.mirror, *absolute.parts[1:]])

    def _copy(self, path: str | Path) -> str:
        """Sends a file once, and returns its remote path."""
        remote_path = self._remote_path(path)
        if remote_path not in self._sent:
            self._sent.add(remote_path)
            self._append(remote_path, b"")
            # An unreadable file arrives empty, and is reported with its case.
            with contextlib.suppress(OSError), Path(path).open("rb") as file:
                while data := file.read(_CHUNK_BYTES):
                    self._append(remote_path, data)
        return remote_path

    def _append(self, remote_path: str, data: bytes) -> None:
        self._channel.send((remote_path, data))
        self._channel.receive()
