"""The files that a worker on another host needs, which it gets in a mirror of their paths."""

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
from epcheck.plugin.distributed.connections import own_folder
from epcheck.textfiles import read_toml

_CHUNK = 1 << 23
# Runs on the worker's host, before pytest does.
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
        self._channel = gateway.remote_exec(_RECEIVER)
        self._channel.send(version)
        self.place: dict[str, str] = self._channel.receive()
        if "root" not in self.place:
            found = self.place["version"] or "none"
            raise InputError(f"its Python needs epcheck {version}, and has {found}")
        self._folder = own_folder(gateway.spec, self.place["cwd"])
        self._typed: dict[str, str] = {}
        self._sent: set[str] = set()

    def send(self, given: Mapping[str, Any], settings: Settings, folder: Path) -> dict[str, Any]:
        """Returns the options that differ for the worker."""
        for case in settings.cases:
            for path in () if case.shipped else files_of_case(case.path):
                self._copy(path)
        options: dict[str, Any] = {
            "path": [self._mirrored(path) for path in given.get("path", ())] or None,
            "baseline": [self._copy(path) for path in given.get("baseline", ())] or None,
            "input": [self._input(text) for text in given.get("input", ())] or None,
            "shape-log": given.get("shape-log") and self._copy(given["shape-log"]),
            "save": given.get("save") and self._mirrored(given["save"]),
            "ids": {self._mirrored(c.path): c.id for c in settings.cases if not c.shipped},
            "config": self._config(given.get("config"), folder),
        }
        self._channel.send(None)
        self._channel.waitclose()
        return {name: value for name, value in options.items() if value}

    def at_home(self, value: Any) -> Any:
        """Plain data with the mirror's paths as the user would have seen them."""
        if isinstance(value, dict):
            return {key: self.at_home(each) for key, each in value.items()}
        if not isinstance(value, str) or self.place["root"] not in value:
            return value
        for there, here in self._typed.items():
            value = value.replace(there, here)
        if value.startswith(("epcheck ", "pytest ")):
            value = value.replace(self._mirrored(Path.cwd()) + "/", "")
        return value.replace(self.place["root"], "")

    def _config(self, typed: str | None, folder: Path) -> str:
        """Always sent, even empty: a file that lies about on the host must not apply."""
        config = load_config(Path(typed) if typed else None, folder)
        table = read_toml(config.path) if config.path else {}
        table = table.get("tool", {}).get("epcheck", table)
        for each in (table, *table.get("targets", {}).values()):
            for key in each.keys() & {"python", "free_threaded_python", "library"}:
                each[key] = self._installed(each[key], config, can_travel=key == "library")
        for each in table.get("cases", {}).values():
            each.update({k: self._data(each[k], config) for k in each.keys() & _DATA_KEYS})
        there = self._mirrored(config.path or folder / "epcheck.toml")
        self._write(there, tomlkit.dumps(table).encode())
        if not typed:
            self._typed |= {f" --config {there}": "", f" --ep-config={there}": ""}
        return there

    def _installed(self, path: str, config: Config, can_travel: bool) -> str:
        """An absolute path is the host's own. A relative one to an interpreter is too."""
        if Path(path).is_absolute() or path.startswith("~"):
            return path
        if can_travel and config.locate(path).is_file():
            return self._copy(config.locate(path))
        return f"{self._folder}/{path}" if can_travel or "/" in path else path

    def _data(self, value: Any, config: Config) -> Any:
        if isinstance(value, dict):
            return {key: self._data(each, config) for key, each in value.items()}
        with contextlib.suppress(OSError):  # text that is too long for a name
            if isinstance(value, str) and config.locate(value).is_file():
                return self._copy(config.locate(value))
        return value

    def _input(self, text: str) -> str:
        name, equals, file = ("", "", text) if os.path.isfile(text) else text.partition("=")  # noqa: PTH113
        file = (file if equals else text).strip()
        if not file.lower().endswith(userdata.SUFFIXES):
            return text
        return (name + equals) * bool(equals) + self._copy(Path(file).expanduser())

    def _mirrored(self, path: str | Path) -> str:
        whole = Path(path).resolve() if ".." in Path(path).parts else Path(path).absolute()
        return "/".join([self.place["root"], *whole.parts[1:]])

    def _copy(self, path: str | Path) -> str:
        there = self._mirrored(path)
        if there not in self._sent:
            self._sent.add(there)
            self._write(there, b"")
            # An unreadable file arrives empty, and is reported with its case.
            with contextlib.suppress(OSError), Path(path).open("rb") as file:
                while data := file.read(_CHUNK):
                    self._write(there, data)
        return there

    def _write(self, there: str, data: bytes) -> None:
        self._channel.send((there, data))
        self._channel.receive()


_DATA_KEYS = {"inputs", "shape_log"}
